"""Runs a traced training on a device."""

import numpy as np

from caffepy import comm
from caffepy.comm.collectives import open_collectives
from caffepy.devices import DeviceRequest, open_device
from caffepy.graph import trace_fill
from caffepy.program import Job
from caffepy.runtime import Runtime
from caffepy.schema import pb
from caffepy.solver.rates import RateSchedule
from caffepy.solver.training import Training


class Solver:
    def __init__(self, param: pb.SolverParameter, request: DeviceRequest) -> None:
        self.param = param
        self.world = world = comm.world()
        device = open_device(request)
        drawn = int(np.random.default_rng().integers(2**31))
        seed = param.random_seed if param.random_seed >= 0 else world.broadcast_object(drawn)
        self.job = Job(device.target, world.rank, world.size, seed)
        self.schedule = RateSchedule(param)
        self.training = Training(param, self.job)
        self.runtime = Runtime(device, self.job, open_collectives(world, device))
        self.iteration = 0
        passes = self.training.step.passes
        loaded = {traced.program: self.runtime.load(traced.program) for traced in passes}
        self.passes = [loaded[traced.program] for traced in passes]
        self.runtime.load(trace_fill(self.training.graph)).run()

    def step(self) -> None:
        runtime, graph, updater = self.runtime, self.training.graph, self.training.step.updater
        rate = self.schedule.rate(self.iteration)
        runtime.memory.write(updater.rates, updater.rates_at(self.iteration, rate))
        for index, executable in enumerate(self.passes):
            runtime.set_clock(self.iteration * len(self.passes) + index, self.iteration)
            for source in graph.data_layers:
                source.feed(runtime)
            executable.run()
        runtime.poll_errors()
        self.iteration += 1
        for layer in graph.layers:
            layer.after_step(runtime, self.iteration)

"""List, fill or remove this node's caches of decoded samples.

Example:
  caffepy cache warm --model train_val.prototxt
  caffepy cache list
  caffepy cache drop faces
"""

import argparse
import json

from caffepy import logs
from caffepy.cli.flags import add_set_flag
from caffepy.errors import UserError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("action", choices=("list", "warm", "drop"))
    parser.add_argument("names", nargs="*", metavar="NAME", help="drop: the caches to remove")
    parser.add_argument("--json", action="store_true", help="list: print JSON")
    parser.add_argument("--model", help="warm: a net whose data layers have a cache")
    add_set_flag(parser)


def run(args: argparse.Namespace) -> None:
    if bool(args.names) != (args.action == "drop"):
        args.usage_error("drop takes the name of a cache, and the other actions take none")
    if args.action == "warm" and not args.model:
        args.usage_error("warm needs --model")
    if args.settings and args.action != "warm":
        args.usage_error("--set goes with warm")

    from caffepy import comm
    from caffepy.data.cache import databases

    if args.action == "warm":
        _warm(args)
    elif comm.world().local_rank == 0:  # Each node has caches of its own.
        if args.action == "list":
            _list(args.json)
        for name in args.names:
            databases.drop(name)
            logs.info(f"Dropped cache '{name}'")


def _list(as_json: bool) -> None:
    from caffepy.data.cache.databases import summaries

    caches = summaries()
    if as_json:
        print(json.dumps([cache._asdict() for cache in caches], indent=2))
    elif not caches:
        print("There is no cache on this node.")
    else:
        width = max(4, *(len(cache.name) for cache in caches))
        print(f"{'name':{width}}  {'samples':>12}  {'memory MiB':>12}  {'disk MiB':>12}")
        for cache in caches:
            memory, disk = cache.memory_bytes / 2**20, cache.spill_bytes / 2**20
            print(f"{cache.name:{width}}  {cache.samples:12,}  {memory:12,.1f}  {disk:12,.1f}")


def _warm(args: argparse.Namespace) -> None:
    from caffepy import comm
    from caffepy.data.loaders.warming import warm
    from caffepy.devices import DeviceRequest, planning_target
    from caffepy.graph import build_graph
    from caffepy.layer_types.data.images import SampleLayer
    from caffepy.program import Job
    from caffepy.schema import pb, read_net

    specs = [
        layer
        for layer in read_net(args.model, args.settings).layer
        if any(hasattr(param, "cache") and param.HasField("cache") for _, param in layer.ListFields())
    ]
    if not specs:
        raise UserError(f'{args.model}: no data layer has a cache; add cache {{ name: "..." }} to one.')
    job = Job(planning_target(DeviceRequest("cpu")))
    for spec in specs:
        del spec.include[:], spec.exclude[:]
        for layer in build_graph(pb.NetParameter(layer=[spec]), pb.NetState(), job, batch_size=1).layers:
            if isinstance(layer, SampleLayer):
                with layer.explaining():
                    warm(layer.loader, comm.world())

"""Run a net over its data, and store the values of some blobs.

The HDF5 file has a dataset for each blob and a row for each sample, in the order of the source.
Caffe's form, which writes a database for each blob, works too:
  extract_features WEIGHTS MODEL BLOB,... DB,... BATCHES lmdb|leveldb [CPU|GPU] [DEVICE]

Example:
  caffepy extract_features --model net.prototxt --weights net.caffemodel --blobs fc7,label --output fc7.h5
"""

import argparse
from contextlib import closing
from dataclasses import replace

from caffepy.cli.flags import add_device_flags, add_set_flag, comma_list
from caffepy.cli.running import add_state_flags, apply_state_flags


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--model", help="a net with a data layer; its TEST phase is run")
    parser.add_argument("--weights", type=comma_list, default=[], metavar="A,B", help="the trained weights")
    parser.add_argument("--blobs", type=comma_list, metavar="A,B", help="the blobs to store")
    parser.add_argument("--output", metavar="F.h5", help="the file to write")
    add_state_flags(parser)
    add_set_flag(parser)
    parser.add_argument("words", nargs="*", help=argparse.SUPPRESS)
    add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    if args.words:
        _read_caffes_form(args)
    elif not (args.model and args.blobs and args.output):
        args.usage_error("--model, --blobs and --output are required")

    from caffepy.diagnose.findings import Subject, warn_of_mistakes
    from caffepy.graph.state import named_stages
    from caffepy.inference.features import Extractor, write_databases, write_hdf5
    from caffepy.net.freezing import with_stored_samples
    from caffepy.runtime.opening import device_request, open_runtime
    from caffepy.schema import pb, read_net

    state = apply_state_flags(args, pb.NetState())
    whole = read_net(args.model, args.settings)
    net = with_stored_samples(whole, args.blobs, state, args.model)
    runtime = open_runtime(device_request(args.cpu, args.gpu), seed=0)
    with closing(Extractor(net, net.state, args.weights, args.blobs, runtime)) as extractor:
        graph = replace(extractor.graph, known_stages=named_stages(whole))
        warn_of_mistakes(Subject.of_net(graph, runtime))
        if args.words:
            write_databases(extractor, args.databases, args.backend, args.batches)
        else:
            write_hdf5(extractor, args.output)


def _read_caffes_form(args: argparse.Namespace) -> None:
    if not 6 <= len(args.words) <= 8:
        args.usage_error("expected WEIGHTS MODEL BLOB,... DB,... BATCHES lmdb|leveldb [CPU|GPU] [DEVICE]")
    weights, args.model, blobs, databases, batches, args.backend, *device = args.words
    args.weights, args.blobs, args.databases = [weights], comma_list(blobs), comma_list(databases)
    if not len(set(args.blobs)) == len(args.blobs) == len(args.databases):
        args.usage_error("give each blob once, and a database for each")
    if not all(number.isdecimal() for number in (batches, *device[1:])) or int(batches) == 0:
        args.usage_error("BATCHES and DEVICE are whole numbers, and BATCHES is above 0")
    if args.backend not in ("lmdb", "leveldb") or device[:1] not in ([], ["CPU"], ["GPU"]):
        args.usage_error("the type of database is lmdb or leveldb, and the device is CPU or GPU")
    args.batches = int(batches)
    if device[:1] == ["GPU"]:
        args.gpu = [int(gpu_id) for gpu_id in device[1:]]
    elif device:
        args.cpu = True

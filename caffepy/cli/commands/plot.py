"""Plot the loss, outputs and learning rate of training runs.

Reads caffepy's logs, BVLC Caffe's logs and metrics files. Several runs share the panels.

Example:
  caffepy train --solver solver.prototxt 2> train.log
  caffepy plot train.log --output curves.png
"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("logs", nargs="+", metavar="LOG", help="a log or a metrics_file")
    parser.add_argument("--output", required=True, metavar="FILE", help="a .png, .svg or .pdf file")


def run(args: argparse.Namespace) -> None:
    from caffepy.report.curves import read_curves
    from caffepy.report.figures import plot_runs

    plot_runs({path: read_curves(path) for path in args.logs}, args.output)

"""`callgate demo`."""

import argparse


def add_commands(commands: "argparse._SubParsersAction[argparse.ArgumentParser]") -> None:
    about = "watch the proxy hold a call, and decide it yourself"
    parser = commands.add_parser("demo", help=about, description=f"{about.capitalize()}.")
    parser.add_argument("--upstream", metavar="URL", help="use this real model in place of the scripted one")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    import uvloop

    from callgate.demo.show import run_demo

    return uvloop.run(run_demo(args.upstream))

"""A replay as the terminal shows it: progress bars, then the segments, totals and audiences."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.console import Console
from rich.table import Column

from streamclust.cli.figures import overview, print_groups
from streamclust.cli.tables import print_table
from streamclust.daemon.live import answer_requests
from streamclust.errors import UserError
from streamclust.output.sinks import AUDIENCES_FILE
from streamclust.replay.feeding import Progress, no_progress
from streamclust.replay.run import Replay, ReplayOptions, ReplayResult
from streamclust.report.wording import counted
from streamclust.runner.rehearsal import compiling_beside
from streamclust.runner.state_folder import StateFolder
from streamclust.settings import Settings


def run_replay(options: ReplayOptions, settings: Settings, listen: str) -> None:
    with ExitStack() as stack:
        if not options.sessions_only:
            stack.enter_context(compiling_beside())
        folder = None
        if options.state and not options.frozen:
            folder = stack.enter_context(StateFolder(options.state))
        replay = Replay(options, settings, folder)
        if options.serve:
            from streamclust.daemon.http.server import serve

            replay.service.status.phase = "replaying"
            url = stack.enter_context(serve(replay.service, listen))
        with progress_bars() as progress:
            result = replay.run(progress)
        show_result(result, options.out)
        if options.serve:
            Console().print(f"Serving {url} until interrupted.", markup=False)
            answer_requests(replay.service, replay.save)
    if result.cut_off:
        raise UserError("; ".join(map(str, result.cut_off)))


@contextmanager
def progress_bars() -> Iterator[Progress]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield no_progress
        return
    import rich.progress

    with rich.progress.Progress(console=console, transient=True) as bars:

        def begin(stage: str, total: int | None) -> Callable[[int], None]:
            task = bars.add_task(stage, total=total)
            return lambda amount: bars.advance(task, amount)

        yield begin


def show_result(result: ReplayResult, out: Path) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    summary, description = result.summary, result.description
    if description and description["segments"]:
        print_groups(description, "segment")
        console.print(overview(description), end="\n\n", soft_wrap=True)
    if result.audiences:
        headings = ("Members", "Held out", "Entered", "Left")
        print_table(
            ["Audience", *(Column(heading, justify="right") for heading in headings)],
            ((name, *(f"{n:,}" for n in figures)) for name, figures in result.audiences.items()),
        )
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in summary["dropped"].items())
    lines = [
        f"{counted(summary['read'], 'record')} read, {summary['accepted']:,} accepted, "
        f"{counted(summary['sessions'], 'session')}.",
        dropped and f"Left out: {dropped}.",
        result.waited
        and f"{AUDIENCES_FILE} also got {counted(result.waited, 'row')} from the state's outbox.",
        f"Results are in {out}" + (f"; open {out / 'report.html'}" if description else ""),
        *result.findings,
        result.warning,
    ]
    console.print(*filter(None, lines), sep="\n", soft_wrap=True)

"""Per-file messages and the final batch summary of `upscale`."""

import re
import time
from collections import Counter
from collections.abc import Iterator

from sparseup.api.container_types import describe_not_included
from sparseup.api.result import Result
from sparseup.batch.plan import Plan
from sparseup.cli import terminal

_MAX_NOTICE_GROUPS = 10


class Summary:
    def __init__(self, plan: Plan, verbose: bool) -> None:
        self._plan, self._verbose, self._start = plan, verbose, time.perf_counter()
        self.counts: Counter[str] = Counter()
        self._first_notices: dict[str, tuple[str, str]] = {}
        self._notice_counts: Counter[str] = Counter()
        if verbose:
            for path, reason in self._list_ignored_paths():
                terminal.print_notice(f"{path}: ignored, because {reason}.")

    def add(self, result: Result) -> None:
        self.counts[result.status] += 1
        if result.error:
            terminal.print_error(result.error)
        elif self._verbose:
            terminal.print_notice(f"{result.input} -> {result.output}: {_describe_result(result)}")
        if result.notices and (self._verbose or len(self._plan.entries) == 1):
            terminal.print_notice(f"{result.input}: {' '.join(result.notices)}")
        # Group notices that differ only in their numbers.
        for group_key, notice in {
            re.sub(r"-?\d[\d.,e+-]*", "", notice): notice for notice in result.notices
        }.items():
            self._first_notices.setdefault(group_key, (result.input, notice))
            self._notice_counts[group_key] += 1

    def print_totals(self) -> None:
        counts, search = self.counts, self._plan.search
        if len(self._plan.entries) > 1:
            for group_key, count in self._notice_counts.most_common(_MAX_NOTICE_GROUPS):
                first_input, notice = self._first_notices[group_key]
                terminal.print_notice(
                    f"{first_input}{f' and {count - 1:,} more' if count > 1 else ''}: {notice}"
                )
            if (omitted_count := len(self._notice_counts) - _MAX_NOTICE_GROUPS) > 0:
                terminal.print_notice(f"There are {omitted_count} more types of notice. See -v or --report.")
        seconds = time.perf_counter() - self._start
        text = f"{counts['done']} done, {counts['skipped']} skipped, {counts['failed']} failed, in {seconds:.1f} s."
        if counts["skipped"]:
            text += " Skipped outputs already exist."
        if search.subdirectories:
            text += " Subdirectories were ignored: see -r."
        text += search.describe_unsupported()
        if search.other_files:
            text += f" Not images, and not copied: {len(search.other_files)}."
        text += describe_not_included(search.other_files)
        if search.links:
            text += f" Links to directories, not followed: {len(search.links)}."
        if (search.other_files or search.links or search.unsupported) and not self._verbose:
            text += " -v names them."
        if self._plan.renamed_count:
            text += f" Renamed because their names would clash: {self._plan.renamed_count}. See --dry-run."
        terminal.print_notice(text)

    def _list_ignored_paths(self) -> Iterator[tuple[str, str]]:
        search = self._plan.search
        for path, format_name in search.unsupported.items():
            yield path, f"its format is not supported ({format_name})"
        for paths, reason in (
            (search.other_files, "it is not an image"),
            (search.hidden, "it is hidden"),
            (search.links, "it is a link to a directory"),
            (search.subdirectories, "-r was not given"),
        ):
            yield from ((path, reason) for path in paths)


def _describe_result(result: Result) -> str:
    if not result.input_size or not result.output_size:
        return "exists, skipped" if result.status == "skipped" else "copied"
    sizes = "{}x{} to {}x{}".format(*result.input_size, *result.output_size)
    frames = f", {result.frames:,} frames" if result.frames != 1 else ""
    return f"{sizes}{frames}, {result.diagnosis or f'denoise {result.denoise:g}'}, {result.seconds:.2f} s"

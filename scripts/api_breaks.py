"""Lists the breaks in the public API that the changelog does not name, and fails if there are any.

    api_breaks.py CHANGELOG signatures OLD_RUSTDOC NEW_RUSTDOC    compares two folders of rustdoc pages
    api_breaks.py CHANGELOG semver < OUTPUT                       reads what cargo-semver-checks printed

cargo-semver-checks does not compare types, and cannot see items that a crate re-exports from another one.
Rustdoc's pages have both.
"""

import html
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Break(NamedTuple):
    description: str
    names: frozenset[str]  # What one row of the changelog has to name.


def upgrade_steps(changelog: str) -> list[set[str]]:
    """For each upgrade step of the next release, the names that its column "Change" has in backticks."""
    unreleased = changelog.partition("\n## Unreleased\n")[2].partition("\n## ")[0]
    table = unreleased.partition("\n### Upgrade steps\n")[2].partition("\n### ")[0]
    changes = [line.split("|")[1] for line in table.splitlines() if line.startswith("|")]
    return [set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]*)`", change)))) for change in changes]


def declarations(page: Path) -> dict[str, str]:
    """The item of a rustdoc page, its members and its trait implementations, each with its name."""
    text = page.read_text().partition('id="blanket-implementations"')[0].partition('id="implementors"')[0]
    item = page.stem.partition(".")[2]
    kinds = "impl|method|tymethod|variant|structfield|associatedtype|associatedconstant"
    members = re.findall(rf'<(?:section|span) id="(?:{kinds})[.-](\w+)[^"]*"[^>]*>(.*?</(?:h3|h4|code)>)', text, re.S)
    whole = re.findall(r'<pre class="rust item-decl">.*?</pre>', text, re.DOTALL) if page.name.startswith("fn.") else []
    found = {plain(source): name for name, source in [(item, item), *((item, source) for source in whole), *members]}
    # On a type's page, a trait fixes the signatures of its methods, and `Freeze` is not stable. Rustdoc
    # leaves out the implementations for other types, as in `1.0 - x`, if the type is re-exported.
    skipped = rf"fn |impl.*Freeze for |impl.*\bfor (?!(&'?\w* ?)?{item}\b)"
    kept = {text: name for text, name in found.items() if page.name.startswith("trait.") or not re.match(skipped, text)}
    return {with_bounds_last(re.sub(r"\bSelf\b", item, text)): name for text, name in kept.items()}


def with_bounds_last(declaration: str) -> str:
    """Moves the bound of a lone type parameter to a `where` clause, as rustdoc does for a re-exported item."""
    found = re.match(r"(impl|.*?\bfn \w+)<(\w+):((?:[^<>,]|<[^<>]*>)+)>(.*)", declaration)
    moved = f"{found[1]}<{found[2]}>{found[4]} where {found[2]}:{found[3]}" if found else declaration
    return re.sub(r" ?\bwhere\b", " where", moved)


def plain(source: str) -> str:
    """A declaration without its markup, its layout and the names of its parameters, which callers do not see."""
    source = re.sub(r'<(a|span)[^>]*class="(src|anchor|tooltip|rightside)[^>]*>.*?</\1>', "", source)
    text = html.unescape(re.sub(r"<[^>]*>", " ", source))
    text = re.sub(r"(?<=[(,])\s*(mut )?[a-z_]\w*:(?!:)", "", text)
    return re.sub(r",(?=\)|$)", "", re.sub(r"\s+(?!\w)|(?<!\w)\s+", "", re.sub(r"\s+", " ", text)))


def changed_signatures(old: Path, new: Path) -> Iterator[Break]:
    # Pages of redirects are short, and stand at the private paths of items.
    pages = [page for page in sorted(old.rglob("*.*.html")) if "Redirecting to" not in page.read_text()]
    if not pages:
        sys.exit(f"{old} has no rustdoc pages")
    for page in pages:
        item, counterpart = page.stem.partition(".")[2], new / page.relative_to(old)
        if not counterpart.exists():
            yield Break(f"{page.relative_to(old)} is gone", frozenset([item]))
            continue
        present = declarations(counterpart)
        for declaration, name in declarations(page).items():
            # A type may gain an auto trait, whose absence rustdoc shows as a negative implementation.
            if declaration not in present and not re.match(r"impl(<[^>]*>)?!", declaration):
                yield Break(f"{item} has lost `{declaration}`", frozenset([item, name]))


def semver_failures(output: str) -> Iterator[Break]:
    if not re.search(r"Checked .* checks", output):
        sys.exit(f"cargo-semver-checks did not finish:\n{output}")
    for lint, body in re.findall(r"--- failure (\w+):.*?Failed in:\n((?:  .*?\n)+)", output, re.DOTALL):
        for line in body.splitlines():
            if not re.match(r"  \S", line):
                continue
            subject = re.split(r",? (?:previously |located )?in (?:file )?\S*/", line)[0]
            names = re.findall(r"\b[A-Z]\w*|(?<=::)\w+\b(?!::)", subject)
            yield Break(f"{lint}: {subject.strip()}", frozenset(names or re.findall(r"\w+", subject)))


def main(changelog: str, mode: str, *folders: str) -> int:
    steps = upgrade_steps(Path(changelog).read_text())
    breaks = semver_failures(sys.stdin.read()) if mode == "semver" else changed_signatures(*map(Path, folders))
    unnamed = 0
    for found in breaks:
        is_named = any(found.names <= step for step in steps)
        unnamed += not is_named
        wanted = "" if is_named else f". An upgrade step has to name {', '.join(sorted(found.names))}"
        print(f"{'named' if is_named else 'NOT NAMED'} in the changelog: {found.description}{wanted}")
    return 1 if unnamed else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

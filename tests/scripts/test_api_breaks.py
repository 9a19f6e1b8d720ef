"""A break in the API is accepted only if one upgrade step of the next release names it."""

import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts" / "api_breaks.py"

SEMVER = """     Checked [   0.1s] 196 checks: 195 pass, 1 fail, 0 warn, 58 skip

--- failure derive_trait_impl_removed: built-in derived trait no longer implemented ---

Failed in:
  type Engine no longer derives Copy, in /project/src/lib.rs:24

     Summary semver requires new major version
"""


def changelog(*changes, released=""):
    rows = "".join(f"| {change} | Do `something`. |\n" for change in changes)
    return f"# Changelog\n\n## Unreleased\n\n### Upgrade steps\n\n{rows}\n## Earlier\n\n### Upgrade steps\n\n{released}"


def method(signature):
    return f'<section id="method.run" class="method"><h4 class="code-header">{signature}</h4></section>'


class ApiBreaks(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def accepts(self, text, *arguments, output=""):
        (self.folder / "CHANGELOG.md").write_text(text)
        command = [sys.executable, SCRIPT, self.folder / "CHANGELOG.md", *arguments]
        return subprocess.run(command, input=output, text=True, capture_output=True).returncode == 0

    def accepts_pages(self, text, old, new):
        for name, page in [("old", old), ("new", new)]:
            (self.folder / name).mkdir(exist_ok=True)
            (self.folder / name / "struct.Engine.html").unlink(missing_ok=True)
            if page is not None:
                (self.folder / name / "struct.Engine.html").write_text(page)
        return self.accepts(text, "signatures", self.folder / "old", self.folder / "new")

    def test_one_row_has_to_name_both_the_item_and_the_change(self):
        self.assertTrue(self.accepts(changelog("`Engine` is no longer `Copy`."), "semver", output=SEMVER))
        for text in [
            changelog(),
            changelog("`Engine` is faster.", "`Other` is no longer `Copy`."),
            changelog("Engine is no longer Copy."),
            changelog(released="| `Engine` is no longer `Copy`. | |\n"),
        ]:
            self.assertFalse(self.accepts(text, "semver", output=SEMVER), text)

    def test_a_check_that_did_not_run_is_not_a_pass(self):
        self.assertFalse(self.accepts(changelog(), "semver", output="error: could not compile"))
        self.assertFalse(self.accepts_pages(changelog(), None, None))

    def test_a_type_that_moved_to_another_crate_is_no_break(self):
        old = method("pub fn run&lt;T: Into&lt;f64&gt;&gt;(x: T) -&gt; Self")
        moved = "pub fn run&lt;T&gt;(x: T) -&gt; Engine where T: Into&lt;{}&gt;,"
        self.assertTrue(self.accepts_pages(changelog(), old, method(moved.format("f64"))))
        self.assertFalse(self.accepts_pages(changelog(), old, method(moved.format("f32"))))

    def test_a_changed_type_is_a_break_and_a_renamed_parameter_is_not(self):
        old = method("pub fn run(self, n: usize)")
        self.assertTrue(self.accepts_pages(changelog(), old, method("pub fn run(\n self,\n count: usize,\n)")))
        self.assertFalse(self.accepts_pages(changelog(), old, method("pub fn run(self, n: u32)")))
        self.assertFalse(self.accepts_pages(changelog(), old, None))
        self.assertTrue(self.accepts_pages(changelog("`Engine::run` takes a `u32`."), old, method("pub fn run()")))

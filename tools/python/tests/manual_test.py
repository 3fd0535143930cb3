import doctest
import re
from pathlib import Path

PAGE = Path(__file__).parents[3] / "docs/python.md"


def test_the_examples_print_what_the_manual_shows():
    sessions = "\n".join(re.findall(r"(?ms)^```pycon\n(.*?)^```$", PAGE.read_text()))
    examples = doctest.DocTestParser().get_doctest(sessions, {}, PAGE.name, str(PAGE), 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE).run(examples)
    assert failed == 0 and attempted > 20

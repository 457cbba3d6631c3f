import pickle

import pytest

from unetkit import notes
from unetkit.errors import UnetkitError, naming
from unetkit.findings import Finding, for_command, option
from unetkit.util.threads import for_each

UNCLEAR = Finding("unclear", "The labels are unclear.", f"Add {option('label_kind', 'classes')}.", ["a.png"])


def test_python_gets_both_spellings_and_the_command_its_own():
    assert UNCLEAR == "The labels are unclear. Add `label_kind='classes'` (`--label-kind classes`)."
    assert for_command(UNCLEAR) == "The labels are unclear. Add --label-kind classes."
    assert for_command(f"{option('out')}, {option('overwrite', True)}") == "--out, --overwrite"
    assert for_command(option("labels", "my masks/*.png")) == "--labels 'my masks/*.png'"
    assert UNCLEAR.options == ("label_kind",)


def test_an_error_keeps_its_records_when_named_and_sent_to_another_process():
    with pytest.raises(UnetkitError) as raised, naming("case_1"):
        raise UnetkitError(UNCLEAR, "It is empty.")
    error = pickle.loads(pickle.dumps(raised.value))
    assert str(error) == f"2 faults:\n  - case_1: {UNCLEAR}\n  - case_1: It is empty."
    assert (error.faults[0].kind, error.faults[0].files) == ("unclear", ("case_1", "a.png"))


def test_a_note_from_many_threads_is_shown_once_and_kept(caplog):
    with notes.collected() as told:
        for_each(lambda _: notes.tell(UNCLEAR), range(9), "Reading")
    assert list(told) == [UNCLEAR]
    assert [record.getMessage() for record in caplog.records] == [UNCLEAR]

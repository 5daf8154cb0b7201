import unicodedata

import numpy as np
import pytest

from edgeproof.errors import InputError
from edgeproof.samples.stream import Labels

FILES = ("0.npy", "1.npy", "café.npy")
CLEAN = "file,label\n0.npy,7\n1.npy,0\ncafé.npy,1\n"


@pytest.fixture
def labels(opened, tmp_path):
    def read(content=None, files=FILES):
        for file in files:
            path = tmp_path / "samples" / file
            path.parent.mkdir(parents=True, exist_ok=True)
            np.save(path, np.ones((1, 4), np.float32))
        table = None if content is None else tmp_path / "labels.csv"
        if table:
            table.write_bytes(content.encode() if isinstance(content, str) else content)
        return opened(tmp_path / "samples", labels=table).labels

    return read


AS_SAVED = {
    "clean": CLEAN,
    "no_heading": CLEAN.partition("\n")[2].strip(),
    "windows": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old_mac": CLEAN.replace("\n", "\r"),
    "accent_apart": unicodedata.normalize("NFD", CLEAN),
    "capitals": CLEAN.upper(),
    "stray_spaces": CLEAN.replace(",", " ,  ").replace("\n", "\xa0\n "),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "title_and_total": f"Validation set, v1.2\n\n{CLEAN}Total,3\n",
    "empty_rows_and_columns": CLEAN.replace("\n", ",,\n,,,\n\n"),
    "quoted": '"file","label"\n"0.npy","7"\n"1.npy", "0"\n"café.npy","1"\n',
    "label_first": "label,file\n7,0.npy\n0,1.npy\n1,café.npy\n",
    "row_numbers": ",file,label\n0,1.npy,0.0\n1,0.npy,7.0\n2,café.npy,1.0\n",
    "stems": "0,7\n1,0\ncafé,1\n",
    "longer_paths": "C:\\val\\0.npy,7\n./1.npy,0\nval/café.npy,1\nval/other.npy,5\n",
}


@pytest.mark.parametrize("content", AS_SAVED.values(), ids=AS_SAVED)
def test_a_label_file_as_people_save_it_gives_the_clean_result(labels, content):
    assert labels(content) == Labels((7, 0, 1))


@pytest.mark.parametrize(
    "content",
    [
        ",id,label\n0,2,7\n1,0,8\n2,1,9\n",
        "No.,photo,class\n1,2,7\n2,0,8\n3,1,9\n",
        "id,image,label\n0,2,7\n1,0,8\n2,1,9\n",
        "file,fold,label\n0,2,8\n1,0,9\n2,1,7\n",
    ],
)
def test_row_numbers_are_not_taken_for_samples_with_numbers_for_names(labels, content):
    assert labels(content, files=("0.npy", "1.npy", "2.npy")) == Labels((8, 9, 7))


def test_class_names_count_in_sorted_order_with_those_of_absent_files(labels):
    content = "My set\nfile;class\n0.npy;emu\n1.npy;cat\ncafé.npy;emu\nabsent.npy;dog\nTotal;4\n"
    assert labels(content) == Labels((2, 0, 2), ("cat", "dog", "emu"))


@pytest.mark.parametrize(
    ("files", "want"),
    [
        (("dog/1.npy", "cat/1.npy"), Labels((0, 1), ("cat", "dog"))),
        (("10/a.npy", "9/a.npy"), Labels((9, 10))),
        (("cat/1.npy", "2.npy"), None),
    ],
)
def test_subfolders_are_classes(labels, files, want):
    assert labels(files=files) == want


REFUSED = {  # name: (content, the message)
    "latin_1": (CLEAN.encode("cp1252"), 'not UTF-8.*Save it as "CSV UTF-8"'),
    "utf_16": (CLEAN.encode("utf-16"), "not UTF-8"),
    "empty": ("", "no row begins with the name of a sample"),
    "spaces_between": (CLEAN.replace(",", " "), "a comma and its class"),
    "missing_row": (CLEAN.replace("1.npy,0\n", ""), '1 of 3 samples have no label.*"1.npy"'),
    "missing_label": (CLEAN.replace("1.npy,0", "1.npy,"), 'no label, such as "1.npy"'),
    "contradiction": (f"{CLEAN}0.npy,8\n", 'line 5 labels "0.npy" as "8".*"7"'),
    "two_spellings": ("0.npy,Cat\n1.npy,cat\ncafé.npy,dog\n", '"Cat" and "cat" differ only'),
    **{
        f"stray {odd}": (CLEAN.replace("1.npy,0", f"1.npy,{odd}"), f'line 3 has the label "{odd}"')
        for odd in ("-1", "N/A", "#DIV/0!", "2.5", "todo")
    },
    "stray_among_names": ("0.npy,cat\n1.npy,#N/A\ncafé.npy,dog\n", 'line 2 has the label "#N/A"'),
    "which_column": ("0.npy,7,1\n1.npy,0,2\ncafé.npy,1,3\n", '2 columns.*heading "label"'),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_an_ambiguous_label_file_is_refused_with_its_cause(labels, content, message):
    with pytest.raises(InputError, match=f"labels.csv: .*{message}"):
        labels(content)


def test_a_row_for_another_folder_does_not_label_a_namesake(labels):
    with pytest.raises(InputError, match="no row begins"):
        labels("cats/1.npy,0\n", files=["dogs/1.npy"])

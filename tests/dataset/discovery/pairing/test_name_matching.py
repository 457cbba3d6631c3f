from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from unetkit.dataset.discovery.files.listing import ListedFile
from unetkit.dataset.discovery.pairing.name_matching import match

SCHEMES = [
    (["images/{}"], "masks/{}"),
    (["{}"], "{}_mask"),
    (["a/img_{}"], "b/mask_{}"),
    (["{0}/{0}_t1", "{0}/{0}_t2"], "{0}/{0}_seg"),
    (["{}/imaging"], "{}/segmentation"),
    (["imagesTr/{}_0000", "imagesTr/{}_0001"], "labelsTr/{}"),
]
CASES = st.lists(
    st.from_regex(r"(case|p|ctrl_|drug_)?[1-9][0-9]?[LR]?", fullmatch=True),
    min_size=5,
    max_size=9,
    unique=True,
)


def listed(*paths):
    return [ListedFile(path, path.parts[:-1], path.name) for path in map(Path, paths)]


def pairs(images, masks):
    found = match(listed(*images), listed(*masks))
    return {
        tuple(m.entry.place for m in p.masks): sorted(m.entry.place for m in p.images) for p in found.pairs
    }


@given(
    st.sampled_from(SCHEMES),
    CASES,
    st.sampled_from(["add", "remove", "rename", "no mask"]),
    st.randoms(use_true_random=False),
)
def test_a_change_to_one_case_leaves_the_others_alone(scheme, cases, change, random):
    patterns, mask_pattern = scheme
    *others, one = cases
    extra = {"add": [one, "new777"], "remove": [], "rename": ["other777"], "no mask": [one]}[change]
    images = [pattern.format(case) for case in others + extra for pattern in patterns]
    masks = [mask_pattern.format(case) for case in others + extra * (change != "no mask")]
    random.shuffle(images)
    random.shuffle(masks)
    found = pairs(images, masks)
    for case in others:
        assert found[mask_pattern.format(case),] == [pattern.format(case) for pattern in patterns]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}_left", "{}_right"),
        ("train_{}", "test_{}"),
        ("{}_ED", "{}_ES_gt"),
        ("p{}_visit1", "p{}_visit2_seg"),
    ],
)
def test_names_that_conflict_do_not_pair(image, mask):
    assert pairs([f"a/{image.format(n)}" for n in range(5)], [f"b/{mask.format(n)}" for n in range(5)]) == {}


def test_a_mask_does_not_take_the_image_of_another_patient():
    found = pairs(["images/p1/a1", "images/p2/a2"], ["masks/p1/a1", "masks/p3/a2"])
    assert found == {("masks/p1/a1",): ["images/p1/a1"]}


def test_flat_images_pair_with_masks_in_patient_folders():
    masks = [f"masks/patient{n // 4 + 1}/img_{n + 1}" for n in range(12)]
    assert pairs([Path(mask).name for mask in masks], masks) == {(m,): [Path(m).name] for m in masks}

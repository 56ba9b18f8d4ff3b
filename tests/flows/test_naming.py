import re

from hypothesis import given
from hypothesis import strategies as st

from tensorflow_free_tl.flows.naming import beside, file_name, inside

labels = st.text(alphabet="a./- <\\é", max_size=4) | st.text(min_size=70, max_size=300)


@given(labels, labels)
def test_file_names_are_safe_and_distinct(first, second):
    assert re.fullmatch(r"[A-Za-z0-9][\w+.-]{0,99}", file_name(first))
    assert (file_name(first) == file_name(second)) == (first == second)


def test_a_query_stays_at_the_end_of_a_url():
    assert inside("s3://bucket/run/?region=a", "models") == "s3://bucket/run/models?region=a"
    assert beside("what?.zarr/", ".checkpoint") == "what?.zarr.checkpoint"

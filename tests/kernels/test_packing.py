import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from trunsum.kernels.packing import BatchTensors, PackedBatch
from trunsum.tokenization.special_tokens import EOS, PAD
from trunsum.training.shapes import ShapeBucketing

token_sequences = st.lists(st.integers(4, 99), max_size=12).map(lambda ids: [*ids, EOS])
bucketings = st.builds(ShapeBucketing, st.sampled_from([1, 8, 64]), st.booleans(), st.booleans())


def split_sequences(packed, values):
    return [part.tolist() for part in values.split(packed.cu_seqlens.diff().tolist())]


@settings(derandomize=True, deadline=None)
@given(
    st.lists(
        st.tuples(token_sequences, token_sequences, st.integers(0, 3)), min_size=1, max_size=6
    ),
    bucketings,
)
def test_bucketed_batch_contains_its_pairs_followed_by_filler(items, bucketing):
    sources, targets, corpus_ids = map(list, zip(*items, strict=True))
    shape = bucketing.compute_shape(list(map(len, sources)), list(map(len, targets)))
    buffer = PackedBatch.build(sources, targets, corpus_ids, shape).buffer
    batch, pair_count = BatchTensors.from_buffer(torch.from_numpy(buffer), shape), len(items)
    for packed, tokens, expected in [
        (batch.source, batch.source.tokens, sources),
        (batch.decoder_input, batch.targets, targets),
    ]:
        rows = split_sequences(packed, tokens)
        assert rows[:pair_count] == expected
        assert {token for row in rows[pair_count:] for token in row} <= {PAD}
        assert len(rows) == shape.sequence_count and max(map(len, rows)) <= packed.max_seqlen
        assert packed.positions.tolist() == [
            position for row in rows for position in range(len(row))
        ]
        assert packed.sequence_ids.tolist() == [
            sequence_id for sequence_id, row in enumerate(rows) for _ in row
        ]
    inputs = split_sequences(batch.decoder_input, batch.decoder_input.tokens)
    assert inputs[:pair_count] == [[EOS, *target[:-1]] for target in targets]
    labels = split_sequences(batch.decoder_input, batch.corpus_ids)
    assert labels[:pair_count] == [[corpus_id] * len(target) for _, target, corpus_id in items]

import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from trainkit.tasks.recommend.matching import best_products, in_chunks


@given(st.sampled_from([1, 5, 128, 200]), st.integers(1, 6), st.integers(1, 40))
def test_best_products_equal_torchs_also_where_a_vector_is_repeated(batch, vectors, items):
    torch.manual_seed(batch * items)
    inputs = queries, table = torch.randn(batch, vectors, 8), torch.randn(items, 8)
    for tensor in inputs:
        tensor.requires_grad_()
    ours = best_products(torch.cat([queries, queries[:, :1]], 1), table)
    theirs, weights = (queries @ table.T).amax(1), torch.randn(batch, items)
    assert_close(ours, theirs)
    assert_close(*(torch.autograd.grad(y, inputs, weights) for y in (ours, theirs)), rtol=1e-4, atol=1e-4)


@given(st.sampled_from([3, 128, 130, 300]), st.sampled_from([128, 256]))
def test_chunks_equal_the_whole(batch, size):
    torch.manual_seed(batch)
    queries, table = torch.randn(batch, 3, 8), torch.randn(50, 8).bfloat16()
    assert_close(torch.cat(list(in_chunks(queries, table, size))), (queries @ table.float().T).amax(1))

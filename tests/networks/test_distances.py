import torch

from dcmm_monai.networks.prototypes import squared_distances


def test_distances_and_their_gradients_are_those_of_the_differences():
    torch.manual_seed(0)
    maps, vectors = (torch.randn(count, 7, dtype=torch.float64, requires_grad=True) for count in (3, 5))
    weights = torch.randn(3, 5)
    results = [
        [found, *torch.autograd.grad((found * weights).sum(), (maps, vectors))]
        for found in (squared_distances(maps, vectors), (maps[:, None] - vectors).square().sum(2))
    ]
    torch.testing.assert_close(*results)

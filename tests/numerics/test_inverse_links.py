import numpy as np
import pytest

from pmbandit.numerics.inverse_links import overwrite_with_rates
from pmbandit.numerics.links import LOGIT, PROBIT, inverse_link


@pytest.mark.parametrize("link", [PROBIT, LOGIT])
def test_rates_agree_with_scipy(link):
    eta = np.append(np.linspace(-40, 40, 20_001), [np.inf, -np.inf, np.nan]).reshape(2, -1)
    expected = inverse_link(link, eta)
    overwrite_with_rates(link, eta)
    np.testing.assert_allclose(eta, expected, rtol=1e-12, atol=1e-300)
    assert np.nanmax(eta) <= 1

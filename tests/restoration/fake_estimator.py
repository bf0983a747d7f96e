"""A restoring model whose estimates are given, to test the policy without trained weights."""

from sparseup.restoration.diagnosis import Diagnosis
from sparseup.restoration.estimator import Estimator
from tests.fake_model import FakeModel

DEGRADED = Diagnosis(blur=0.6, noise=5, grain=0.4, compression=20, sharpening=0.5, aliasing=0.3, detail=16)


class FakeEstimator(Estimator):
    """Returns `estimate` for every image, and records its inputs in `calls`."""

    def __init__(self, estimate):
        self.estimate, self.calls = estimate, []

    def __call__(self, cells, header_compression):
        self.calls.append(cells)
        return self.estimate


class FakeRestoringModel(FakeModel):
    restores = True

    def __init__(self, estimate=DEGRADED):
        super().__init__()
        self.estimator = FakeEstimator(estimate)

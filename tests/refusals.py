"""For properties that accept one of our errors, and so would pass if everything were refused.

Such a test takes `may_refuse` last. It is true for made-up data, and false for a few ordinary cases.
"""

from hypothesis import example
from hypothesis import strategies as st

MAY_REFUSE = st.just(True)


def must_answer(cases):
    """Each case has the test's arguments before `may_refuse`."""

    def decorate(test):
        for case in cases:
            test = example(*case, False)(test)
        return test

    return decorate

"""A pytest plugin: with CI=true a skip is a failure, unless the machine has no IPv6."""

import os

import pytest

NO_IPV6 = "this machine has no IPv6"


def _fail_if_skipped(report):
    if report.skipped and os.environ.get("CI") == "true" and NO_IPV6 not in str(report.longrepr):
        report.outcome = "failed"
        report.longrepr = f"A skip is not a pass: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))

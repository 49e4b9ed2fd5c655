# SPDX-License-Identifier: BSD-3-Clause
"""The harness's arithmetic, on made-up times. test/apps/bench.test runs these."""

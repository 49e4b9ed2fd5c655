# SPDX-License-Identifier: BSD-3-Clause
"""What the benchmark's commands share. docs/performance.md describes the method."""

/* SPDX-License-Identifier: BSD-3-Clause */

/* The reports of ucc_info. Scripts parse them, so they have the shape of those of UCC's tool. */
#ifndef TOOLS_UCC_INFO_REPORTS_H
#define TOOLS_UCC_INFO_REPORTS_H

void report_version(void);
void report_build(void);
void report_scores(void);
void report_algorithms(void);

#endif

/* SPDX-License-Identifier: BSD-3-Clause */

/* How a table describes settings, and the calls on them that never log. See ucs/config/config.h. */
#ifndef UCS_PARSER_TABLE_H
#define UCS_PARSER_TABLE_H

#include <ucs/config/types.h>
#include <ucs/sys/math.h>
#include <ucs/type/status.h>

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

BEGIN_C_DECLS

#define UCS_CONFIG_UINT_INF  UINT_MAX
#define UCS_CONFIG_UINT_AUTO (UINT_MAX - 1)
#define UCS_CONFIG_SIZE_INF  SIZE_MAX
#define UCS_CONFIG_SIZE_AUTO UCS_SIZE_AUTO
#define UCS_CONFIG_TIME_AUTO (-1.0)

/* Each names the C type of the member, and the text that it accepts. */
typedef enum {
    UCS_CONFIG_TYPE_BOOL,       /* bool: y, n, yes, no, on, off, 1, 0 */
    UCS_CONFIG_TYPE_UINT,       /* unsigned: a number; "inf"; "auto" */
    UCS_CONFIG_TYPE_SIZE,       /* size_t: a number with B, K, M, G or T; "inf"; "auto" */
    UCS_CONFIG_TYPE_SIZE_PAIR,  /* ucs_config_size_pair_t: a size, or "intra:SIZE,inter:SIZE" */
    UCS_CONFIG_TYPE_TIME,       /* double, in seconds: a number with ns, us, ms, s or m; "inf" */
    UCS_CONFIG_TYPE_BANDWIDTH,  /* double, in bytes a second: 10GBs, 100Gbps; "auto" is 0 */
    UCS_CONFIG_TYPE_STRING,     /* char * */
    UCS_CONFIG_TYPE_ENUM,       /* unsigned: the index of the word in `choices` */
    UCS_CONFIG_TYPE_ALLOW_LIST, /* ucs_config_allow_list_t: "all", "a,b[0-3]", "^a" or "" */
    UCS_CONFIG_TYPE_SIZE_BY_MEMORY, /* size_t[UCS_MEMORY_TYPE_LAST]: "4M" or "cuda:4M,host:inf" */
    UCS_CONFIG_TYPE_RANGE,          /* ucs_config_range_t: "N" or "FIRST-LAST" */
    UCS_CONFIG_TYPE_SET,            /* uint64_t: a bit for each of the `choices` in "a,b" */
    UCS_CONFIG_TYPE_SIGNALS         /* uint64_t: a bit for each signal in "SEGV,SIGBUS,6" */
} ucs_config_type_t;

typedef enum {
    UCS_CONFIG_ALLOW_LIST_ALLOW_ALL,
    UCS_CONFIG_ALLOW_LIST_ALLOW, /* only the names */
    UCS_CONFIG_ALLOW_LIST_NEGATE /* all but the names */
} ucs_config_allow_list_mode_t;

typedef struct {
    char **names;
    unsigned count;
} ucs_config_names_array_t;

typedef struct {
    ucs_config_names_array_t array;
    ucs_config_allow_list_mode_t mode;
} ucs_config_allow_list_t;

typedef struct {
    unsigned first;
    unsigned last;
} ucs_config_range_t;

/* Within a machine, and between machines. A side that the text leaves out is "auto". */
typedef struct {
    size_t intra;
    size_t inter;
} ucs_config_size_pair_t;

enum {
    UCS_CONFIG_FIELD_POWER_OF_TWO = 1 << 0,
    UCS_CONFIG_FIELD_AUTO = 1 << 1,       /* a number, size or time that may be "auto" */
    UCS_CONFIG_FIELD_LOWER_CASE = 1 << 2, /* the text is read as if in lower case */
    /*
     * The original library has this setting, and takes more. So a number outside the limits becomes
     * the nearest within them, a negative one the largest, and stray text is dropped; with a
     * warning.
     */
    UCS_CONFIG_FIELD_LENIENT = 1 << 3
};

typedef struct {
    const char *name; /* without "UCX_": "TLS", "SHM_RING_SIZE" */
    const char *default_value;
    const char *help;
    ucs_config_type_t type;
    size_t offset;
    uint64_t min;   /* for UINT, SIZE and RANGE */
    uint64_t max;   /* 0 is no limit; only then is "inf" accepted */
    unsigned flags; /* UCS_CONFIG_FIELD_* */
    const char *const
        *choices; /* for ENUM, SET; ends with NULL. "y" and "n" are spelt as BOOL's. */
    const char *const *aliases; /* other names of this setting; NULL, or ends with NULL */
    /* Pairs of a glob pattern and the value that such a text means; NULL, or ends with NULL. */
    const char *const *synonyms;
    /* The same for texts that are not accepted, but are tolerated with a warning. */
    const char *const *stand_ins;
} ucs_config_field_t;

typedef struct {
    const char *title;
    const ucs_config_field_t *fields; /* ends with a NULL name */
    size_t size;                      /* of the struct */
} ucs_config_table_t;

/* Settings whose names begin alike, and the file that holds them. */
typedef struct {
    const char *prefix; /* "UCX_" */
    const char *file;   /* "ucx.conf"; may be NULL */
    /*
     * Glob patterns for the names that only the original library knows; ends with NULL. Job scripts
     * carry these, and a warning from every rank of every job would help nobody.
     */
    const char *const *foreign;
} ucs_config_family_t;

extern const ucs_config_family_t ucs_config_ucx;

enum {
    UCS_ON_ERROR_BACKTRACE = 1 << 0,
    UCS_ON_ERROR_FREEZE = 1 << 1
};

typedef struct {
    unsigned log_level; /* ucs_log_level_t */
    char *log_file;
    bool warn_unknown;
    uint64_t on_error; /* UCS_ON_ERROR_* */
    uint64_t error_signals;
} ucs_global_config_t;

enum {
    UCS_CONFIG_FOLDERS = 5
};

/* A folder of settings files, in a buffer of PATH_MAX. False if it does not apply here. */
bool ucs_config_folder(unsigned index, char *path);

/* A property of the machine that a condition in a settings file can test. */
typedef struct {
    const char *name; /* NULL past the last */
    char value[128];
} ucs_config_fact_t;

ucs_config_fact_t ucs_config_fact(unsigned index);

/* The settings of ucs itself, which fill a ucs_global_config_t. */
extern const ucs_config_table_t ucs_global_config_table;

ucs_status_t ucs_config_clone(const void *values, void **copy_p);

/* Accepts NULL. */
void ucs_config_release(void *values);

/* Whether the list lets `name` through, in either case. */
bool ucs_config_allows(const ucs_config_allow_list_t *list, const char *name);

/* Reads a size as a setting would, but not "inf" or "auto". Logs nothing. */
bool ucs_config_parse_size(const char *text, size_t *size);

/* Writes a size as a setting would spell it: "8K", "1000", "inf". Returns `text`. */
const char *ucs_config_format_size(size_t size, char *text, size_t text_size);

END_C_DECLS

#endif

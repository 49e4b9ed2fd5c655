/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * What programs that embed UCX use beside its communication calls, on the installed libraries. It
 * is valid as C99 and as C++11, and prints nothing if all is well.
 */
#include <ucp/api/ucp.h>

static int ucp_h_suffices(unsigned long bits)
{
    UCS_STATIC_ASSERT(sizeof(bits) == 8);
    return UCS_BIT_GET(bits, 40) == 1 && UCS_BIT_GET(bits, 41) == 0;
}

#include <ucc/api/ucc.h>
#include <ucs/datastruct/mpool.h>
#include <ucs/debug/log_def.h>
#include <ucs/memory/memtype_cache.h>
#include <ucs/sys/sock.h>
#include <ucs/sys/string.h>
#include <uct/api/uct.h>

#include <stdlib.h>

#define REQUIRE(_condition) require(_condition, __LINE__, #_condition)

static char heard[16384];

static void require(int holds, int line, const char *condition)
{
    if (!holds) {
        fprintf(stderr, "line %d: %s; the log has: %s\n", line, condition, heard);
        exit(EXIT_FAILURE);
    }
}

static ucs_log_func_rc_t hear(const char *file, unsigned line, const char *function,
                              ucs_log_level_t level, const ucs_log_component_config_t *component,
                              const char *format, va_list arguments)
{
    char text[512];

    vsnprintf(text, sizeof(text), format, arguments);
    snprintf(heard + strlen(heard), sizeof(heard) - strlen(heard), "%s:%u %s %s %s %s\n", file,
             line, function, component->name, ucs_log_level_names[level], text);
    return UCS_LOG_FUNC_RC_STOP;
}

static int has_heard(const char *text)
{
    int found = strstr(heard, text) != NULL;

    if (found) {
        heard[0] = '\0';
    }
    return found;
}

UCS_F_CTOR static void take_over_the_log(void)
{
    ucs_log_push_handler(hear);
}

UCS_F_DTOR static void give_the_log_back(void)
{
    ucs_log_pop_handler();
}

static void every_library_logs_to_the_handler(void)
{
    ucs_log_component_config_t mine = {UCS_LOG_LEVEL_WARN, "MINE", NULL};
    ucp_context_h context;
    uct_component_h *components;
    uct_iface_config_t *config;
    uct_md_h md;
    unsigned count;

    ucs_log_component(UCS_LOG_LEVEL_WARN, &mine, "%d", 7);
    REQUIRE(has_heard("MINE WARN 7"));
    REQUIRE(ucp_init(NULL, NULL, &context) != UCS_OK && has_heard("Laneway ERROR ucp_init"));
    REQUIRE(ucc_lib_config_read(NULL, NULL, NULL) != UCC_OK && has_heard("ERROR ucc_lib_config"));

    REQUIRE(uct_query_components(&components, &count) == UCS_OK);
    REQUIRE(uct_md_open(components[0], "self", NULL, &md) == UCS_OK);
    REQUIRE(uct_md_iface_config_read(md, "pigeon", NULL, NULL, &config) != UCS_OK);
    REQUIRE(has_heard("pigeon"));
    uct_md_close(md);
    uct_release_component_list(components);
}

static void the_program_changes_settings(void)
{
    static char text[16384];
    ucp_config_t *config;
    FILE *stream = tmpfile();

    REQUIRE(stream != NULL && ucp_config_read(NULL, NULL, &config) == UCS_OK);
    REQUIRE(ucp_config_modify(config, "HANDLE_ERRORS", "none") == UCS_OK);
    REQUIRE(ucp_config_modify(config, "SEG_SIZE", "3M") == UCS_OK);
    REQUIRE(ucp_config_modify(config, "SEG_SIZE", "large") == UCS_ERR_INVALID_PARAM);
    ucp_config_print(config, stream, NULL, UCS_CONFIG_PRINT_CONFIG);
    rewind(stream);
    REQUIRE(fread(text, 1, sizeof(text) - 1, stream) > 0);
    REQUIRE(strstr(text, "\nUCX_SEG_SIZE=3M\n") != NULL);
    fclose(stream);

    /* The level is the process's, and outlasts the next reading of the settings. */
    REQUIRE(ucp_config_modify(config, "LOG_LEVEL", "info") == UCS_OK);
    REQUIRE(ucp_config_modify(config, "LOG_FILE", "/no/such/folder/log") != UCS_OK);
    ucp_config_release(config);
    REQUIRE(ucp_config_read(NULL, NULL, &config) == UCS_OK);
    REQUIRE(ucp_config_modify(config, "TM_THRESH", "4") == UCS_OK && has_heard("INFO ignoring"));
    ucp_config_release(config);
}

static void memory_types_are_known(void)
{
    static char bytes[100];
    ucs_memory_info_t info;

    REQUIRE(ucs_memtype_cache_lookup(0, 0, NULL) == UCS_ERR_NO_ELEM);
    REQUIRE(ucs_memtype_cache_lookup(bytes, 1, &info) == UCS_ERR_NO_ELEM);
    ucs_memtype_cache_update(bytes, 50, UCS_MEMORY_TYPE_UNKNOWN, UCS_SYS_DEVICE_ID_UNKNOWN);
    ucs_memtype_cache_update(bytes + 50, 50, UCS_MEMORY_TYPE_ROCM, 0, 0);
    REQUIRE(ucs_memtype_cache_lookup(bytes, 1, &info) == UCS_OK);
    REQUIRE(info.type == UCS_MEMORY_TYPE_UNKNOWN && info.mem_flags == UCS_MEM_FLAG_REGISTRABLE);
    REQUIRE(ucs_memtype_cache_lookup(bytes + 50, 1, &info) == UCS_OK);
    REQUIRE(info.type == UCS_MEMORY_TYPE_ROCM && info.mem_flags == 0);
    ucs_memtype_cache_remove(bytes, sizeof(bytes));
}

static void a_pool_gives_objects(void)
{
    const ucs_mpool_ops_t ops = {ucs_mpool_chunk_malloc, ucs_mpool_chunk_free, NULL, NULL, NULL};
    ucs_mpool_params_t params;
    ucs_mpool_t pool;

    ucs_mpool_params_reset(&params);
    params.elem_size = 8;
    params.ops = &ops;
    REQUIRE(ucs_mpool_init(&params, &pool) == UCS_OK && ucs_mpool_get(&pool) != NULL);
    ucs_mpool_cleanup(&pool, 1);
    REQUIRE(has_heard("never returned"));
}

static void things_have_names(void)
{
    char text[UCS_SOCKADDR_STRING_LEN];
    size_t size;

    REQUIRE(ucs_str_to_memunits("2kb", &size) == UCS_OK && size == 2048);
    REQUIRE(strcmp(ucs_sockaddr_str(NULL, text, sizeof(text)), "<null>") == 0);
    REQUIRE(strcmp(ucs_topo_sys_device_get_name(UCS_SYS_DEVICE_ID_UNKNOWN), "<unknown>") == 0);
    REQUIRE(strcmp(uct_device_type_names[UCT_DEVICE_TYPE_SHM], "intra-node") == 0);
    REQUIRE(strcmp(uct_alloc_method_names[UCT_ALLOC_METHOD_HEAP], "heap") == 0);
}

int main(void)
{
    REQUIRE(ucp_h_suffices(UCS_BIT(40)));
    every_library_logs_to_the_handler();
    the_program_changes_settings();
    memory_types_are_known();
    a_pool_gives_objects();
    things_have_names();
    return EXIT_SUCCESS;
}

/* SPDX-License-Identifier: BSD-3-Clause */

/*
 * Where settings come from: files and the environment, as one list of entries.
 *
 * A file has one NAME=VALUE a line. Names are case-insensitive and may follow "export". A value may
 * be in single or double quotes. Comments start with '#' or ';', at the start of a line or after a
 * space. A [section] line ends the conditions before it.
 */
#include <ucs/parser/parser.h>

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_FILE_SIZE   (1 << 20)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define COMMENT_MARKS   "#;"
#define NAME_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static bool is_one_of(char c, const char *set)
{
    return c != '\0' && strchr(set, c) != NULL;
}

static char *after(char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : text;
}

char *ucs_config_trim(char *text)
{
    size_t length = strlen(text);
    while (length > 0 && is_one_of(text[length - 1], UCS_CONFIG_SPACES)) {
        text[--length] = '\0';
    }
    return text + strspn(text, UCS_CONFIG_SPACES);
}

static unsigned next_precedence(const ucs_config_entry_t *list)
{
    return list == NULL ? 0 : list->precedence + 1;
}

static ucs_status_t add_entry(ucs_config_entry_t **list, unsigned precedence, const char *origin,
                              const char *name, size_t name_length, const char *value)
{
    size_t origin_size = strlen(origin) + 1;
    size_t value_size = strlen(value) + 1;
    ucs_config_entry_t *entry =
        calloc(1, sizeof(*entry) + origin_size + name_length + 1 + value_size);
    if (entry == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    entry->origin = memcpy(entry + 1, origin, origin_size);
    entry->name = memcpy(entry->origin + origin_size, name, name_length);
    entry->value = memcpy(entry->name + name_length + 1, value, value_size);
    entry->precedence = precedence;
    entry->next = *list;
    *list = entry;
    return UCS_OK;
}

void ucs_config_entries_free(ucs_config_entry_t *list)
{
    while (list != NULL) {
        ucs_config_entry_t *next = list->next;
        free(list);
        list = next;
    }
}

static void cut_comment(char *text)
{
    for (char *c = text; *c != '\0'; ++c) {
        if (is_one_of(c[0], UCS_CONFIG_SPACES) && is_one_of(c[1], COMMENT_MARKS)) {
            *c = '\0';
            return;
        }
    }
}

/* Returns the value without its quotes and comment, or NULL if the quotes are wrong. */
static char *extract_value(char *text)
{
    char *start = text + strspn(text, UCS_CONFIG_SPACES);
    if (!is_one_of(*start, "\"'")) {
        cut_comment(text);
        return ucs_config_trim(text);
    }

    char *end = strchr(start + 1, *start);
    if (end == NULL) {
        return NULL;
    }

    *end = '\0';
    char following = *ucs_config_trim(end + 1);
    return following == '\0' || is_one_of(following, COMMENT_MARKS) ? start + 1 : NULL;
}

static char *after_export(char *text)
{
    char *rest = after(text, "export");
    return is_one_of(*rest, UCS_CONFIG_SPACES) ? rest : text;
}

typedef struct {
    bool applies; /* to this machine */
    bool tunes;   /* its UCC settings are for one kind of job, as in [vendor=amd team_size=8-16] */
} section_t;

static bool is_tuning_section(const char *title)
{
    static const char *const keys[] = {
        "vendor=", "model=", "team_size=", "sock=", "ppn=", "nnodes="};

    for (size_t i = 0; i < ucs_static_array_size(keys); ++i) {
        if (strncmp(title, keys[i], strlen(keys[i])) == 0) {
            return true;
        }
    }
    return false;
}

/*
 * Returns what is wrong with the line, or NULL. Sets the name and the value only if it holds a
 * setting.
 */
static const char *split_line(char *line, section_t *section, char **name_p, char **value_p)
{
    line = ucs_config_trim(after(line, BYTE_ORDER_MARK));
    if (*line == '\0' || is_one_of(*line, COMMENT_MARKS)) {
        return NULL;
    }

    if (*line == '[') {
        cut_comment(line);
        const char *title = line + 1 + strspn(line + 1, UCS_CONFIG_SPACES);
        *section = (section_t){.applies = true, .tunes = is_tuning_section(title)};
        return strrchr(line, ']') == line + strlen(ucs_config_trim(line)) - 1
                   ? NULL
                   : "a [section] line must end with ']'";
    }

    char *equals = strchr(line, '=');
    if (equals == NULL) {
        return "expected NAME=VALUE, a [section] or a # comment";
    }

    *equals = '\0';
    char *name = ucs_config_trim(after_export(line));
    char *value = extract_value(equals + 1);
    bool holds;
    if (value == NULL) {
        return "a quoted value must end with its closing quote";
    }
    if (ucs_config_condition(name, value, &holds)) {
        section->applies &= holds;
        return NULL;
    }

    for (char *c = name; *c != '\0'; ++c) {
        *c = *c >= 'a' && *c <= 'z' ? *c - 'a' + 'A' : *c; /* toupper() follows the locale. */
    }
    if (*name == '\0' || name[strspn(name, NAME_CHARACTERS)] != '\0') {
        return "the name before '=' must consist of letters, digits and underscores";
    }

    *name_p = name;
    *value_p = value;
    return NULL;
}

static ucs_status_t parse_lines(ucs_config_entry_t **list, const char *path, char *text,
                                char *error)
{
    unsigned precedence = next_precedence(*list);
    ucs_status_t status = UCS_OK;
    section_t section = {.applies = true};

    for (unsigned number = 1; *text != '\0' && status == UCS_OK; ++number) {
        char *line = text;
        char *end = line + strcspn(line, "\r\n");
        text = after(after(end, "\r"), "\n");
        *end = '\0';

        char *name = NULL;
        char *value = NULL;
        const char *fault = split_line(line, &section, &name, &value);
        if (fault != NULL) {
            snprintf(error, UCS_CONFIG_ERROR_SIZE, "%.800s:%u: %s", path, number, fault);
            status = UCS_ERR_INVALID_PARAM;
        } else if (name != NULL && section.applies && !(section.tunes && strstr(name, "UCC_"))) {
            char origin[UCS_CONFIG_ERROR_SIZE / 2];
            snprintf(origin, sizeof(origin), "%.480s:%u", path, number);
            status = add_entry(list, precedence, origin, name, strlen(name), value);
        }
    }
    return status;
}

static ucs_status_t refuse_file(const char *path, const char *reason, char *error)
{
    snprintf(error, UCS_CONFIG_ERROR_SIZE, "cannot read settings from %.800s: %s", path, reason);
    return UCS_ERR_INVALID_PARAM;
}

ucs_status_t ucs_config_entries_parse(ucs_config_entry_t **list, const char *path, const char *text,
                                      size_t length, char *error)
{
    if (length == 0) {
        return UCS_OK;
    }

    if (memchr(text, '\0', length) != NULL) {
        return refuse_file(path, "it holds zero bytes, as UTF-16 does; save it as UTF-8", error);
    }

    char *copy = strndup(text, length);
    if (copy == NULL) {
        return UCS_ERR_NO_MEMORY;
    }

    ucs_status_t status = parse_lines(list, path, copy, error);
    free(copy);
    return status;
}

static ucs_status_t add_file(ucs_config_entry_t **list, const char *path, char *error)
{
    /* A file that cannot be seen, as under another user's $HOME, is absent. So is /dev/null. */
    struct stat info;
    if (stat(path, &info) != 0 || S_ISCHR(info.st_mode)) {
        return UCS_OK;
    }

    if (!S_ISREG(info.st_mode)) {
        return refuse_file(path, "it is not a regular file", error);
    }

    if (info.st_size > MAX_FILE_SIZE) {
        return refuse_file(path, "it is larger than 1 MiB", error);
    }

    FILE *file = fopen(path, "re");
    if (file == NULL) {
        return refuse_file(path, strerror(errno), error);
    }

    ucs_status_t status = UCS_ERR_NO_MEMORY;
    char *text = malloc(info.st_size + 1);
    if (text != NULL) {
        size_t length = fread(text, 1, info.st_size, file);
        status = ferror(file) ? refuse_file(path, strerror(errno), error)
                              : ucs_config_entries_parse(list, path, text, length, error);
    }

    free(text);
    fclose(file);
    return status;
}

static ucs_status_t add_environment(ucs_config_entry_t **list, const char *prefix)
{
    unsigned precedence = next_precedence(*list);
    ucs_status_t status = UCS_OK;

    for (char **variable = environ; variable != NULL && *variable != NULL && status == UCS_OK;
         ++variable) {
        const char *text = *variable;
        size_t length = strcspn(text, "=");
        if (text[length] == '=' && memmem(text, length, prefix, strlen(prefix)) != NULL) {
            status = add_entry(list, precedence, "", text, length, text + length + 1);
        }
    }
    return status;
}

/* Two folders may be one, as when the working directory is $HOME. */
static bool comes_again(const struct stat *file, const struct stat *end)
{
    for (const struct stat *later = file + 1; later < end; ++later) {
        if (later->st_dev == file->st_dev && later->st_ino == file->st_ino) {
            return true;
        }
    }
    return false;
}

static ucs_status_t add_folders(ucs_config_entry_t **list, const char *file, char *error)
{
    char paths[UCS_CONFIG_FOLDERS][PATH_MAX];
    struct stat files[UCS_CONFIG_FOLDERS];
    unsigned count = 0;
    ucs_status_t status = UCS_OK;

    for (unsigned i = 0; i < UCS_CONFIG_FOLDERS; ++i) {
        char folder[PATH_MAX];
        count += ucs_config_folder(i, folder) &&
                 snprintf(paths[count], PATH_MAX, "%s/%s", folder, file) < PATH_MAX &&
                 stat(paths[count], &files[count]) == 0;
    }
    for (unsigned i = 0; i < count && status == UCS_OK; ++i) {
        if (!comes_again(&files[i], files + count)) {
            status = add_file(list, paths[i], error);
        }
    }
    return status;
}

static void drop_without(ucs_config_entry_t **link, const char *prefix)
{
    while (*link != NULL) {
        ucs_config_entry_t *entry = *link;
        if (strstr(entry->name, prefix) == NULL) {
            *link = entry->next;
            free(entry);
        } else {
            link = &entry->next;
        }
    }
}

ucs_status_t ucs_config_entries_gather(ucs_config_entry_t **list, const ucs_config_family_t *family,
                                       const char *filename, char *error)
{
    /* What "ucx_info -f" prints is one file for all families. */
    ucs_status_t status = add_folders(list, ucs_config_ucx.file, error);
    if (status == UCS_OK && family != &ucs_config_ucx) {
        drop_without(list, family->prefix);
        status = family->file != NULL ? add_folders(list, family->file, error) : UCS_OK;
    }

    if (status == UCS_OK && filename != NULL) {
        status = add_file(list, filename, error);
    }
    return status == UCS_OK ? add_environment(list, family->prefix) : status;
}

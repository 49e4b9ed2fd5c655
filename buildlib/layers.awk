# SPDX-License-Identifier: BSD-3-Clause
# The rules of check-layers, which passes these lines, in this order:
#   doc LINE                      of the section "Layers"
#   installed HEADER
#   source FILE
#   include FILE:NUMBER:LINE
#   symbol OBJECT: NAME TYPE ...  from nm
# A folder is named by its path below src/. A library is a folder directly in src/.

function fail(message) {
    if (!(message in reported))
        print message
    reported[message]
    failed = 1
}

function parent(path) {
    sub(/\/?[^\/]*$/, "", path)
    return path
}

function library(folder) {
    sub(/\/.*/, "", folder)
    return folder
}

# Puts the `quoted` words of a text in `words`, and returns how many there are.
function quoted(text, words,    count) {
    for (count = 0; match(text, /`[^`]+`/); text = substr(text, RSTART + RLENGTH))
        words[++count] = substr(text, RSTART + 1, RLENGTH - 2)
    return count
}

# | `FOLDER` | `LIBRARY`, `LIBRARY/api` | `A` < `B`, `C` < `.` |
# Sets tier[FOLDER, A] and may_use[FOLDER, LIBRARY]. "." stands for the folder's own files.
function read_row(line,    cells, words, tiers, folder, count, tier_count, i, t) {
    split(line, cells, "|")
    if (!quoted(cells[2], words))
        return
    folder = words[1]

    count = quoted(cells[3], words)
    for (i = 1; i <= count; i++) {
        if (!(library(words[i]) in has_row))
            fail(DOC ": " folder " may use " words[i] ", whose row must then come first")
        may_use[folder, words[i]]
    }
    has_row[folder]

    if (cells[4] ~ /^ *any order/) {
        unordered[folder]
        return
    }
    tier_count = split(cells[4], tiers, "<")
    for (t = 1; t <= tier_count; t++) {
        count = quoted(tiers[t], words)
        for (i = 1; i <= count; i++) {
            if ((folder, words[i]) in tier)
                fail(DOC ": the row of " folder " lists " words[i] " twice")
            tier[folder, words[i]] = t
        }
    }
}

# Whether the table gives this folder a place. Notes the entries that lead to it as used.
function is_listed(folder,    parts, count, path, i) {
    count = split(folder "/.", parts, "/")
    path = parts[1]
    for (i = 2; i <= count; i++) {
        if (!(path in has_row))
            return i == count && i > 2
        if (path in unordered)
            return 1
        if (!((path, parts[i]) in tier))
            return 0
        used[path, parts[i]]
        path = path "/" parts[i]
    }
    return 1
}

# Why one folder may not use another, or "" if it may. The row of their common parent decides.
function objection(from, to,    a, b, path, i) {
    if (from == to)
        return ""
    if (library(from) != library(to))
        return (library(from), library(to)) in may_use || (library(from), to) in may_use ? "" : \
            library(from) " may not use " to

    split(from "/.", a, "/")
    split(to "/.", b, "/")
    path = a[1]
    for (i = 2; a[i] == b[i] && !(path in unordered); i++)
        path = path "/" a[i]
    if (path in unordered || tier[path, a[i]] > tier[path, b[i]])
        return ""
    return to (tier[path, a[i]] == tier[path, b[i]] ? " is in the same tier as " : " is above ") from
}

# The source file that an #include line names, or "" for a system header.
function included(file, line,    name, path) {
    match(line, /["<][^">]*/)
    name = substr(line, RSTART + 1, RLENGTH - 1)
    if (substr(line, RSTART, 1) == "\"") {
        for (path = parent(file); sub(/^\.\.\//, "", name); )
            path = parent(path)
        if ((path "/" name) in is_source)
            return path "/" name
    }
    return ("src/" name) in is_source ? "src/" name : ""
}

# From FOLDER/[.libs/][TARGET-]NAME.o: to FOLDER/NAME.c
function source_of(object,    name) {
    sub(/\/\.libs\//, "/", object)
    name = object
    sub(/.*[-\/]/, "", name)
    sub(/\.o:$/, ".c", name)
    return parent(object) "/" name
}

# Notes the folder under every name that a header may be declaring.
function note_declarations(header,    line, name) {
    while ((getline line < header) > 0) {
        if (line ~ /^[A-Za-z]/ && match(line, /[A-Za-z0-9_]+[(\[;]/)) {
            name = substr(line, RSTART, RLENGTH - 1)
            declared_in[name] = declared_in[name] " " folder_of[header]
        }
    }
    close(header)
}

# Another library sees a name as part of the folder whose header declares it.
function is_offered(name, provider, user,    folders, count, i) {
    count = provider != library(user) ? split(declared_in[name], folders, " ") : 0
    for (i = 1; i <= count; i++) {
        if (library(folders[i]) == provider && objection(user, folders[i]) == "")
            return 1
    }
    return 0
}

# A name may have several definitions, as each module has its `uct_module`. One allowed is enough.
function check_symbol(file, name,    definers, count, to, why, i) {
    count = split(defined_in[name], definers, " ")
    for (i = 1; i <= count; i++) {
        to = folder_of[definers[i]]
        why = objection(folder_of[file], to)
        if (why == "" || is_offered(name, library(to), folder_of[file]))
            return
    }
    fail(file ": uses " name " of " definers[1] ": " why)
}

BEGIN {
    DOC = "docs/architecture.md"
}

$1 == "doc" {
    if ($0 ~ /^doc \|.*from the bottom up/)
        in_table = 1
    else if ($0 !~ /^doc \|/)
        in_table = 0
    else if (in_table)
        read_row($0)
}

$1 == "installed" {
    is_installed[$2]
}

# Files of unlisted folders get no folder_of[], and are left out of the other checks.
$1 == "source" {
    is_source[$2]
    folder = parent(substr($2, length("src/") + 1))
    if ($2 in is_installed)
        folder = library(folder) "/api"
    else if (folder == library(folder) "/api")
        fail($2 ": is in an api folder, but src/headers.am does not install it")

    if (!is_listed(folder)) {
        fail("src/" folder ": is missing from the table of layers in " DOC)
        next
    }
    folder_of[$2] = folder
    if ($2 ~ /\.h$/)
        note_declarations($2)
    c_sources += $2 ~ /\.c$/
}

$1 == "include" {
    split($2, place, ":")
    header = included(place[1], $0)
    if (!(place[1] in folder_of && header in folder_of))
        next

    includes++
    why = objection(folder_of[place[1]], folder_of[header])
    if (place[1] in is_installed && !(header in is_installed))
        why = "an installed header may include only installed headers"
    if (why != "")
        fail(place[1] ":" place[2] ": includes " header ": " why)
}

# A build folder may still hold the objects of sources that are gone.
$1 == "symbol" {
    file = source_of($2)
    if (!(file in folder_of) || (file, $3) in seen)
        next

    seen[file, $3]
    objects += !(file in has_object)
    has_object[file]
    if ($4 ~ /^[Uvw]$/)
        references[++reference_count] = file " " $3
    else
        defined_in[$3] = defined_in[$3] " " file
}

END {
    for (i = 1; i <= reference_count; i++) {
        split(references[i], reference, " ")
        if (reference[2] in defined_in)
            check_symbol(reference[1], reference[2])
    }
    for (entry in tier) {
        split(entry, names, SUBSEP)
        if (!(entry in used))
            fail(DOC ": src/" names[1] "/" names[2] " is in the table of layers, but has no sources")
    }
    if (!objects)
        fail("no object belongs to a source")

    printf "check-layers: %s: %d includes, and the symbols of %d of %d C files\n",
        failed ? "failed" : "passed", includes, objects, c_sources
    exit failed
}

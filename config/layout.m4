# SPDX-License-Identifier: BSD-3-Clause

# LANEWAY_RELATIVE(VARIABLE, FROM, TO): sets it to the way from one installed folder to another.
AC_DEFUN([LANEWAY_RELATIVE], [
    $1=$(
        test "$prefix" != NONE || prefix=$ac_default_prefix
        test "$exec_prefix" != NONE || exec_prefix=$prefix
        eval "eval realpath -ms --relative-to=\\\"$2/\\\" \\\"$3/\\\""
    ) || AC_MSG_ERROR([the realpath of GNU coreutils is needed])
    AC_SUBST([$1])
])

# Installed files name each other by relative paths, so that the tree can be moved.
AC_DEFUN([LANEWAY_LAYOUT], [
    LANEWAY_RELATIVE([LIB_TO_PREFIX], [$libdir], [$prefix])
    LANEWAY_RELATIVE([LIB_TO_INCLUDE], [$libdir], [$includedir])
    LANEWAY_RELATIVE([LIB_FOLDER], [$bindir/..], [$libdir])
    LANEWAY_RELATIVE([MODULE_TO_PREFIX], [$datadir/modulefiles/laneway], [$prefix])
    LANEWAY_RELATIVE([MODULE_TO_BIN], [$datadir/modulefiles/laneway], [$bindir])
    LANEWAY_RELATIVE([MODULE_TO_LIB], [$datadir/modulefiles/laneway], [$libdir])
    LANEWAY_RELATIVE([MODULE_TO_MAN], [$datadir/modulefiles/laneway], [$mandir])
    AC_DEFINE_UNQUOTED([LANEWAY_LIB_FOLDER], ["$LIB_FOLDER"],
        [The libraries' folder, seen from the one above the programs.])
])

# SPDX-License-Identifier: BSD-3-Clause

# The ib module needs libibverbs and libmlx5 from rdma-core 35 or later. Sets VERBS_LIBS.
# The ud module, for multicast, needs librdmacm too.
AC_DEFUN([LANEWAY_VERBS], [
    AC_ARG_WITH([verbs], [AS_HELP_STRING([--without-verbs], [leave out InfiniBand and RoCE])],
        [], [with_verbs=check])
    AS_CASE([$with_verbs], [yes|no|check], [], [
        AC_MSG_WARN([--with-verbs ignores $with_verbs; name its folders in CPPFLAGS and LDFLAGS])])
    AS_IF([test "$with_verbs" != no], [
        AC_CHECK_HEADER([infiniband/mlx5dv.h], [AC_CHECK_LIB([ibverbs], [ibv_is_fork_initialized], [
            AC_CHECK_LIB([mlx5], [mlx5dv_init_obj], [VERBS_LIBS="-lmlx5 -libverbs"])])])
    ])
    AS_IF([test "$with_verbs" = yes && test -z "$VERBS_LIBS"], [AC_MSG_ERROR(
        [rdma-core 35 or later was not found; install libibverbs-dev or rdma-core-devel])])
    AC_SUBST([VERBS_LIBS])
    AM_CONDITIONAL([HAVE_VERBS], [test -n "$VERBS_LIBS"])
    AS_IF([test -n "$VERBS_LIBS"], [AC_CHECK_HEADER([rdma/rdma_cma.h], [
        AC_CHECK_LIB([rdmacm], [rdma_join_multicast], [have_rdmacm=yes])])])
    AM_CONDITIONAL([HAVE_RDMACM], [test "$have_rdmacm" = yes])
])

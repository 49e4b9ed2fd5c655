# SPDX-License-Identifier: BSD-3-Clause
# Makes a table from tab-separated lines of VARIANT TEST BYTES PROTOCOL MICROSECONDS.
#
# The host slows many runs down, so a variant's time is the lower quartile of its rounds. "Control"
# compares the default with a second series of itself.

BEGIN { FS = "\t" }

{
    row = $2 " | " $3
    if (!(row in protocol))
        protocol[order[++rows] = row]
    if ($1 == "default")
        protocol[row] = $4
    else if ($1 != "control")
        forced[$1]
    time[row, $1, ++runs[row, $1]] = $5
}

function quartile(row, variant,    n, i, value, sorted) {
    for (n = 1; n <= runs[row, variant]; n++) {
        value = time[row, variant, n] + 0
        for (i = n; i > 1 && sorted[i - 1] > value; i--)
            sorted[i] = sorted[i - 1]
        sorted[i] = value
    }
    return sorted[int((n + 2) / 4)]
}

END {
    print "| Test | Bytes | Default | Default, µs | Best forced | Default behind | Control |"
    print "|---|--:|---|--:|---|--:|--:|"
    for (r = 1; r <= rows; r++) {
        row = order[r]
        behind = 0
        own = quartile(row, "default")
        for (variant in forced) {
            if ((ratio = own / quartile(row, variant)) > behind) {
                behind = ratio
                best = variant
            }
        }
        late += behind > 1.1
        printf "| %s | %s | %.3g | %s | %+.0f%% | %+.0f%% |\n", row, protocol[row], own,
            best, 100 * (behind - 1), 100 * (own / quartile(row, "control") - 1)
    }
    printf "\nThe default is more than 10%% behind in %d of %d rows.\n", late, rows
}

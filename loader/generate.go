package loader

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -type constant -type feature -type placeholder -type config -type field -type family -type bucket_index -type meter -type deed -type rule_flag -type route -type counter_index -type key_word -type set -type bucket -type counters -type rule -type probe -type limit -type action -type counter bpf ../bpf/policer.c -- -mcpu=v3 -Wall -Wextra -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu

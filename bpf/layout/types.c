// SPDX-License-Identifier: MIT
/* The types that bpf2go writes out in Go. It finds only those that a variable reaches. */

#include "layout/restore.h"

const struct {
	enum constant constant;
	enum feature feature;
	enum placeholder placeholder;
	enum field field;
	enum list_constant list_constant;
	struct list_index list_index;
	struct list_page list_page;
	enum family family;
	enum bucket_index bucket_index;
	enum meter meter;
	enum deed deed;
	enum rule_flag rule_flag;
	enum route route;
	enum counter_index counter_index;
	struct usage usage;
	struct config config;
	struct set set;
	struct bucket bucket;
	struct lease lease;
	struct iou_row iou_row;
	struct counters counters;
	struct rule rule;
	struct sweep sweep;
	struct restoring restoring;
	struct probe probe;
	struct dump_request dump_request;
	struct sample sample;
	enum fair_constant fair_constant;
	enum drain drain;
	enum shape_constant shape_constant;
	struct host host;
	struct sender_word sender_word;
	struct regular_set regular_set;
	struct regulars_head regulars_head;
	struct column column;
} *shared_types;

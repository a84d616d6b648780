/* SPDX-License-Identifier: MIT */
/* Reads the first question of a DNS message (RFC 1035, 4.1). */
#pragma once

#include <bpf/bpf_endian.h>

#include "packet/frame.h"

enum {
	/* No chain of headers is so long, and the verifier follows no pointer twice as far. */
	LONGEST_HEADERS = 1 << 15,

	DNS_QUESTIONS_OFFSET = 4,
	DNS_HEADER_BYTES = 12,
	LONGEST_DNS_LABEL = 63,
	LONGEST_DNS_NAME = 255,
	MOST_DNS_LABELS = 128,
	DNS_TYPE_AND_CLASS_BYTES = 4,
	NO_QUESTION = 1 << 16,
	/* No label has a capital once it is in lower case, so none can pass for these. */
	LABEL_MARK = 'L',
	END_MARK = 'E',
};
_Static_assert(DNS_HEADER_BYTES + LONGEST_DNS_NAME + DNS_TYPE_AND_CLASS_BYTES <=
		       sizeof(((struct content *)0)->message),
	       "the copy holds any question");

struct message {
	const __u8 *start;
	/* The end of the frame's first buffer, unless the message is a copy. */
	const __u8 *limit;
	bool is_copy;
};

/* The offset must have a bound that the verifier knows. */
static __always_inline const void *in_message(struct message m, __s64 offset, __u32 size)
{
	const __u8 *at = m.start + offset;

	barrier_var(at);
	__builtin_assume(at != NULL);
	return m.is_copy || likely(at + size <= m.limit) ? at : NULL;
}

/* Sets 0x20 in each byte that has 0x40, unless its low five bits are all set, as in '_'. Besides
 * capitals, that changes only bytes that no zone has into others that none has. */
static __always_inline __u64 in_lower_case(__u64 bytes)
{
	const __u64 each = 0x0101010101010101, low = 0x1f * each;

	return bytes | (((~bytes & low) + low) & bytes >> 1 & 0x20 * each);
}

/* The verifier cannot see through memory, so it follows what comes next once, and not for each way
 * out of the loop before. */
static __always_inline __u64 name_end(const struct content *c)
{
	return *(const volatile __u8 *)&c->name_end;
}

/* A word's first byte is its highest, and so its last in memory. */
static __always_inline __u8 *name_byte(struct content *c, __u8 index)
{
	return (__u8 *)c->name + (index ^ 7);
}

/* A zone is then the start of every name under it. */
static __always_inline void reverse_name(struct message m, struct content *c)
{
	/* Where the word starts that ends with the name's first byte. */
	const __s64 earliest = DNS_HEADER_BYTES - 7;
	__s64 at = earliest + name_end(c);

#pragma nounroll
	for (__u64 *word = c->name; at >= earliest; word++, at -= sizeof(*word)) {
		/* Else it is split into a larger part and a negative one, which Linux 6.1 refuses.
		 */
		barrier_var(at);
		const __u64 *bytes = in_message(m, at, sizeof(*bytes));

		if (!bytes)
			break;
		*word = in_lower_case(*bytes);
	}
	__u8 label = name_end(c);

	*name_byte(c, label + 1) = END_MARK;
#pragma nounroll
	for (__u32 seen = 0; seen < MOST_DNS_LABELS; seen++) {
		__u8 length = *name_byte(c, label);

		*name_byte(c, label) = LABEL_MARK;
		if (!length)
			break;
		label -= 1 + length;
	}
}

/* Returns false unless the name has an end, which may lie beyond the message. Nothing comes before
 * the first name that it could point to, so a compressed one is unreadable. */
static __always_inline bool find_name_end(struct message m, struct content *c)
{
	__u64 at = 0;

#pragma nounroll
	for (__u32 seen = 0; seen < MOST_DNS_LABELS && at < LONGEST_DNS_NAME; seen++) {
		const __u8 *length = in_message(m, DNS_HEADER_BYTES + at, sizeof(*length));

		if (!length || *length > LONGEST_DNS_LABEL)
			return false;
		if (!*length) {
			c->name_end = at;
			return true;
		}
		at += 1 + *length;
	}
	return false;
}

static __always_inline void read_question(struct message m, struct packet *p, __u32 size)
{
	struct content *c = &p->content;
	const __u16 *questions = in_message(m, DNS_QUESTIONS_OFFSET, sizeof(*questions));

	if (!questions || !*questions || !find_name_end(m, c))
		return;
	__u64 type_at = DNS_HEADER_BYTES + name_end(c) + 1;
	const __be16 *type = in_message(m, type_at, sizeof(*type));

	if (!type || type_at + DNS_TYPE_AND_CLASS_BYTES > size)
		return;
	p->field[FIELD_DNS_TYPE] = bpf_ntohs(*type);
	if (setting(reads_names))
		reverse_name(m, c);
}

__noinline __s32 read_copied_question(frame_t *frame, struct packet *p, __u32 start, __u64 size)
{
	if (!p)
		return 0;
	__u8 *copy = p->content.message;

	if (size > sizeof(p->content.message))
		size = sizeof(p->content.message);
	barrier_var(size);
	if (size > DNS_HEADER_BYTES && frame_load(frame, start, copy, size))
		read_question((struct message){ .start = copy, .is_copy = true }, p, size);
	return 0;
}

/* The message is the payload, which is all at hand. */
__noinline __s32 parse_dns(frame_t *frame, struct packet *p, __u32 start)
{
	struct message m = { .start = (const __u8 *)(__u64)frame->data + start % LONGEST_HEADERS,
			     .limit = (const __u8 *)(__u64)frame->data_end };

	if (!p)
		return 0;
	__u32 size = p->field[FIELD_PAYLOAD_LENGTH];

	p->field[FIELD_DNS_TYPE] = NO_QUESTION;
	p->content.name[0] = 0;
	if (unlikely(m.start + size > m.limit))
		return read_copied_question(frame, p, start, size);
	read_question(m, p, size);
	return 0;
}

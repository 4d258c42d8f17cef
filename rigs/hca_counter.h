/* The counter of both fake adapters, fake_hca_clock.c and model_hca.c.
 *
 * At the instant t, in nanoseconds of CLOCK_MONOTONIC_RAW, it shows exactly
 *
 *   (START + floor((t - EPOCH_NS) * KHZ * (10^9 + ppb) / 10^15)) mod 2^BITS
 *
 * where ppb is PPM * 1000, rounded to the nearest integer. Each name is an environment
 * variable behind the fake's prefix, as in MODEL_HCA_KHZ:
 *
 *   KHZ          nominal frequency (156250)
 *   BITS         width (48)
 *   PPM          frequency error; may be negative or fractional (0)
 *   EPOCH_NS     the instant at which it shows START (0); "open" means when the process
 *                first uses the fake
 *   START        negative values count back from the wrap (0)
 *   CLAIMED_KHZ  the frequency that the device reports (KHZ); 0 is a device without a clock
 *
 * So START=0 with EPOCH_NS=T wraps at T, and START=-781250000 with EPOCH_NS=open wraps
 * five seconds into a run. A malformed setting ends the process with a message.
 */
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct counter {
	uint64_t khz, claimed_khz, mask, start;
	int64_t epoch, ppb;
};

static int64_t raw_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC_RAW, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

/* Whose settings are being read, as in "mlx5_0_" for a device and "mlx5_0_2_" for its port. */
static char scope[2][96];

/* The including file defines PREFIX. */
static const char *text_setting(const char *name)
{
	char variable[256];
	const char *scopes[] = { scope[1], scope[0], "" }, *text = NULL;
	for (int i = 0; i < 3 && !text; i++) {
		snprintf(variable, sizeof variable, PREFIX "%s%s", scopes[i], name);
		text = i == 2 || *scopes[i] ? getenv(variable) : NULL;
	}
	return text;
}

/* A long double holds every 64-bit integer exactly, on x86-64 and on arm64. */
static long double setting(const char *name, long double otherwise, long double least, long double most)
{
	const char *text = text_setting(name);
	char *end;
	if (!text)
		return otherwise;
	long double value = strtold(text, &end);
	if (end == text || *end || !(value >= least && value <= most)) {
		fprintf(stderr, PREFIX "%s is \"%s\"; use a number from %.0Lf to %.0Lf\n", name, text, least, most);
		exit(2);
	}
	return value;
}

static struct counter counter_from_environment(void)
{
	static int64_t first_use;
	if (!first_use)
		first_use = raw_now();
	const char *epoch = text_setting("EPOCH_NS");
	long double ppm = setting("PPM", 0, -1e6, 1e6);
	uint64_t khz = setting("KHZ", 156250, 1, 1e10);
	return (struct counter){
		.khz = khz,
		.claimed_khz = setting("CLAIMED_KHZ", khz, 0, 1e13),
		.mask = UINT64_MAX >> (64 - (int)setting("BITS", 48, 1, 64)),
		.start = (__int128)setting("START", 0, INT64_MIN, UINT64_MAX),
		.epoch = epoch && !strcmp(epoch, "open") ? first_use : setting("EPOCH_NS", 0, -1e18, 1e18),
		.ppb = ppm * 1000 + (ppm < 0 ? -0.5 : 0.5),
	};
}

/* Not masked: real providers leave that to the caller. */
static uint64_t counter_at(const struct counter *counter, int64_t instant)
{
	const __int128 scale = 1000000000000000;
	__int128 scaled = (__int128)(instant - counter->epoch) * counter->khz * (1000000000 + counter->ppb);
	return counter->start + (uint64_t)(scaled / scale - (scaled % scale < 0));
}

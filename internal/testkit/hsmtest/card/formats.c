/* The card's counters, laid out as each real driver prints its own. Like those
 * drivers, a format leaves out the algorithms that its device does not count. */
#include "state.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

__attribute__((format(printf, 2, 3))) static void put(struct sim_text *text, const char *format, ...)
{
	size_t room = sizeof text->bytes - text->size;
	va_list args;
	va_start(args, format);
	int size = vsnprintf(text->bytes + text->size, room, format, args);
	va_end(args);
	if (size > 0 && (size_t)size < room)
		text->size += (size_t)size;
}

static uint64_t sum(const struct sim_state *state, int instance, enum sim_stat first, enum sim_stat last)
{
	uint64_t total = 0;
	for (enum sim_stat stat = first; stat <= last; stat++)
		total += state->counts[instance][stat];
	return total;
}

static uint64_t everything(const struct sim_state *state, int instance)
{
	return sum(state, instance, SIM_rsaprivate, SIM_sha512hmac);
}

static void print_kstat(struct sim_text *text, const struct sim_state *state, int instance, const char *module,
			const enum sim_stat *stats)
{
	char name[32];
	snprintf(name, sizeof name, "%s:%d:%s%d", module, instance, module, instance);
	put(text, "%s:class\tmisc\n", name);
	put(text, "%s:crtime\t%" PRId64 ".%09" PRId64 "\n", name, state->created_ns / 1000000000,
	    state->created_ns % 1000000000);
	for (; *stats != SIM_UNCOUNTED; stats++)
		put(text, "%s:%s\t%" PRIu64 "\n", name, sim_stat_names[*stats], state->counts[instance][*stats]);
	put(text, "%s:status\tsimulated\n", name);
}

static void print_ncp(struct sim_text *text, const struct sim_state *state, int instance)
{
	static const enum sim_stat stats[] = {SIM_dsasign, SIM_dsaverify, SIM_rsaprivate, SIM_rsapublic, SIM_UNCOUNTED};
	print_kstat(text, state, instance, "ncp", stats);
}

static void print_n2cp(struct sim_text *text, const struct sim_state *state, int instance)
{
	static const enum sim_stat stats[] = {SIM_aes,  SIM_des,      SIM_des3,   SIM_md5,        SIM_md5hmac,
					      SIM_sha1, SIM_sha1hmac, SIM_sha256, SIM_sha256hmac, SIM_UNCOUNTED};
	print_kstat(text, state, instance, "n2cp", stats);
}

static void print_n2rng(struct sim_text *text, const struct sim_state *state, int instance)
{
	put(text, "n2rng:%d:n2rng%d:rngjobs\t%" PRIu64 "\n", instance, instance, state->counts[instance][SIM_rng]);
}

static void print_dca(struct sim_text *text, const struct sim_state *state, int instance)
{
	static const enum sim_stat stats[] = {SIM_dsasign, SIM_dsaverify, SIM_rsaprivate, SIM_rsapublic, SIM_UNCOUNTED};
	put(text, "dca:%d:dca%d:3desjobs\t%" PRIu64 "\n", instance, instance, state->counts[instance][SIM_des3]);
	put(text, "dca:%d:dca%d:rngjobs\t%" PRIu64 "\n", instance, instance, state->counts[instance][SIM_rng]);
	print_kstat(text, state, instance, "dca", stats);
}

static void print_kcf(struct sim_text *text, const struct sim_state *state, int instance)
{
	if (instance == 0)
		put(text, "kcf:0:swrand_provider_stats:kcf_ops_passed\t1000\n");
	put(text, "kcf:0:ncp_%d_%d_provider_stats:kcf_ops_passed\t%" PRIu64 "\n", instance, 10 + instance,
	    everything(state, instance));
}

static void print_nitrox(struct sim_text *text, const struct sim_state *state, int instance)
{
	uint64_t done = sum(state, instance, SIM_des, SIM_aes);
	put(text, "NITROX [%d] Request Statistics\n  Posted: %" PRIu64 "\n  Completed: %" PRIu64 "\n  Dropped: 0\n",
	    instance, done, done);
}

/* The card does not tell the directions apart, so the first column has all. */
static void print_sdk_section(struct sim_text *text, const char *title, const char *columns, uint64_t requests)
{
	static const char rule[] = "------------------------------------------------------------------------\n";
	const char *second = columns ? "                       0" : "";
	put(text, "%s                       %s\n", rule, title);
	if (columns)
		put(text, "%s                      %s\n", rule, columns);
	put(text, "Packet Requests: %16" PRId32 "%s\n", (int32_t)requests, second);
	put(text, "Packet Aborts:   %16d%s\n", 0, second);
}

static void print_nitrox_sdk(struct sim_text *text, const struct sim_state *state, int instance)
{
	print_sdk_section(text, "SSL Record Processing", "Record Encrypt           Record Decrypt", 0);
	print_sdk_section(text, "Crypto Processing", "     Encrypt                 Decrypt",
			  sum(state, instance, SIM_des, SIM_aes));
	print_sdk_section(text, "HMAC", NULL, sum(state, instance, SIM_md5, SIM_sha512hmac));
}

#define QAT_ENGINES 4

static uint64_t qat_share(const struct sim_state *state, int instance, unsigned engine)
{
	uint64_t total = everything(state, instance);
	return total / QAT_ENGINES + (engine < total % QAT_ENGINES);
}

static void print_qat(struct sim_text *text, const struct sim_state *state, int instance)
{
	put(text, "AE %17s %16s\n", "Requests", "Responses");
	for (unsigned engine = 0; engine < QAT_ENGINES; engine++) {
		uint64_t done = qat_share(state, instance, engine);
		put(text, "%2u: %16" PRIu64 " %16" PRIu64 "\n", engine, done, done);
	}
}

static void print_qat_intel(struct sim_text *text, const struct sim_state *state, int instance)
{
	static const char rule[] = "+------------------------------------------------+\n";
	put(text, "%s| %-46s |\n%s", rule, "FW Statistics for Qat Device", rule);
	for (unsigned engine = 0; engine < QAT_ENGINES; engine++) {
		uint64_t done = qat_share(state, instance, engine);
		put(text, "| Firmware Requests [AE %2u]:%20" PRIu64 " |\n", engine, done);
		put(text, "| Firmware Responses[AE %2u]:%20" PRIu64 " |\n%s", engine, done, rule);
	}
}

static void print_ccp(struct sim_text *text, const struct sim_state *state, int instance)
{
	const uint64_t *counts = state->counts[instance];
	const struct {
		const char *label;
		uint64_t value;
	} rows[] = {
		{"Total Interrupts Handled", everything(state, instance)},
		{"Total Operations", everything(state, instance)},
		{"AES", counts[SIM_aes]},
		{"XTS AES", 0},
		{"SHA", counts[SIM_des3]}, /* the real driver's slip */
		{"SHA", sum(state, instance, SIM_sha1, SIM_sha512) + sum(state, instance, SIM_sha1hmac, SIM_sha512hmac)},
		{"RSA", sum(state, instance, SIM_rsaprivate, SIM_rsapublic)},
		{"Pass-Thru", 0},
		{"ECC", sum(state, instance, SIM_ecdsasign, SIM_ecdhderive)},
	};
	for (size_t i = 0; i < sizeof rows / sizeof *rows; i++)
		put(text, "%24s: %" PRIu64 "\n", rows[i].label, rows[i].value);
}

static void print_number(struct sim_text *text, const struct sim_state *state, int instance)
{
	put(text, "%" PRIu64 "\n", everything(state, instance));
}

static void print_octeon(struct sim_text *text, const struct sim_state *state, int instance)
{
	uint64_t total = everything(state, instance);
	put(text, "CPT instruction requests   %" PRIu64 "\nCPT instruction latency    %" PRIu64 "\n", total, 900 * total);
}

static void print_luna(struct sim_text *text, const struct sim_state *state, int instance)
{
	uint64_t total = everything(state, instance);
	put(text, "HSM Event Counters:\n\nOperation Requests: %20" PRIu64 "\nCrypto Operation Requests: %13" PRIu64 "\n",
	    total + 600, total);
}

static void print_nshield(struct sim_text *text, const struct sim_state *state, int instance)
{
	if (instance == 0)
		put(text, "+ServerGlobals:\n   -ReplyCount           600\n+PerModule:\n");
	put(text, "   +#%d:\n      +ModuleJobStats:\n         -ReplyCount           %" PRIu64 "\n", instance + 1,
	    everything(state, instance));
}

static void print_interrupts(struct sim_text *text, const struct sim_state *state, int instance)
{
	uint64_t total = everything(state, instance);
	if (instance == 0)
		put(text, "           CPU0       CPU1\n  0:         44          0   IO-APIC   2-edge      timer\n");
	put(text, "%3d: %10" PRIu32 " %10" PRIu32 "   PCI-MSI %d-edge      qat%d-simulated\n", 40 + instance,
	    (uint32_t)(total - total / 2), (uint32_t)(total / 2), instance, instance);
}

static void print_labels(struct sim_text *text, const struct sim_state *state, int instance)
{
	for (int stat = 0; stat < SIM_STAT_COUNT; stat++)
		put(text, "%s: %" PRIu64 "\n", sim_stat_names[stat], state->counts[instance][stat]);
}

const struct sim_format sim_formats[SIM_FORMAT_COUNT] = {
	{"ncp", false, print_ncp},
	{"n2cp", false, print_n2cp},
	{"nitrox", false, print_nitrox},
	{"nitrox-sdk", true, print_nitrox_sdk},
	{"qat", true, print_qat},
	{"qat-intel", true, print_qat_intel},
	{"ccp", true, print_ccp},
	{"zcrypt", true, print_number},
	{"interrupts", false, print_interrupts},
	{"custom", false, print_labels},
	{"n2rng", false, print_n2rng},
	{"dca", false, print_dca},
	{"kcf", false, print_kcf},
	{"caam", true, print_number},
	{"octeon", true, print_octeon},
	{"luna", false, print_luna},
	{"nshield", false, print_nshield},
};

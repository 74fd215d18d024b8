/* simulated-card: sets a card's switches, and prints its records and counters. */
#include "state.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] = "usage: simulated-card DIR create LABEL [FORMAT...] | set NAME NUMBER | get NAME |\n"
			    "       show FORMAT | traffic STATISTIC JOBS | reset | drop | release";

static bool complain(const char *problem, const char *subject)
{
	fprintf(stderr, "%s%s\n", problem, subject);
	return false;
}

static _Atomic int64_t *find_value(struct sim_state *state, const char *wanted)
{
#define MATCH(name) \
	if (strcmp(wanted, #name) == 0) \
		return &state->name;
	SIM_VALUES(MATCH)
	complain("no such switch or record: ", wanted);
	return NULL;
}

static const struct sim_format *find_format(const char *name)
{
	for (int i = 0; i < SIM_FORMAT_COUNT; i++)
		if (strcmp(name, sim_formats[i].name) == 0)
			return &sim_formats[i];
	complain("no such counter format: ", name);
	return NULL;
}

static bool parse_number(const char *text, int64_t *number)
{
	char *end;
	errno = 0;
	*number = strtoll(text, &end, 10);
	return (errno == 0 && end != text && !*end && *number >= 0) || complain("not a count: ", text);
}

static bool publish(struct sim_card *card)
{
	sim_lock(card->state);
	bool published = sim_publish(card) || complain("cannot write the counters: ", strerror(errno));
	sim_unlock(card->state);
	return published;
}

static bool choose_formats(struct sim_card *card, char **names)
{
	for (; *names; names++) {
		const struct sim_format *format = find_format(*names);
		if (!format)
			return false;
		card->state->formats |= 1u << (format - sim_formats);
	}
	return publish(card);
}

static bool set(struct sim_card *card, const char *name, const char *text)
{
	struct sim_state *state = card->state;
	_Atomic int64_t *value = find_value(state, name);
	int64_t number;
	if (!value || !parse_number(text, &number))
		return false;
	if (value == &state->instances && (number < 1 || number > SIM_MAX_INSTANCES))
		return complain("a card has 1 to 8 instances, not ", text);
	sim_lock(state);
	*value = number;
	sim_unlock(state);
	if (value == &state->removed && number)
		state->drops++;
	return publish(card);
}

static bool get(struct sim_card *card, const char *name)
{
	int64_t number;
	if (strcmp(name, "sessions") == 0) {
		number = sim_usage(card, NULL).sessions;
	} else if (strcmp(name, "session_objects") == 0) {
		number = sim_usage(card, NULL).objects;
	} else {
		_Atomic int64_t *value = find_value(card->state, name);
		if (!value)
			return false;
		number = *value;
	}
	return printf("%" PRId64 "\n", number) > 0;
}

static bool show(struct sim_state *state, const char *name)
{
	const struct sim_format *format = find_format(name);
	struct sim_text text = {0};
	if (!format)
		return false;
	if (state->hide_counters)
		return complain("the simulated card's counters are hidden", "");
	sim_lock(state);
	for (int i = 0; i < state->instances; i++)
		format->print(&text, state, i);
	sim_unlock(state);
	return fwrite(text.bytes, 1, text.size, stdout) == text.size;
}

static bool traffic(struct sim_card *card, const char *name, const char *text)
{
	int64_t jobs;
	if (!parse_number(text, &jobs))
		return false;
	for (enum sim_stat stat = 0; stat < SIM_STAT_COUNT; stat++)
		if (strcmp(name, sim_stat_names[stat]) == 0)
			return sim_count(card, stat, (uint64_t)jobs) || complain("cannot write the counters: ", strerror(errno));
	return complain("no such statistic: ", name);
}

static bool reset(struct sim_card *card)
{
	sim_lock(card->state);
	memset(card->state->counts, 0, sizeof card->state->counts);
	card->state->created_ns = sim_now_ns();
	sim_unlock(card->state);
	return publish(card);
}

static bool run(struct sim_card *card, const char *verb, int count, char **args)
{
	if (strcmp(verb, "create") == 0 && count >= 1)
		return choose_formats(card, args + 1);
	if (strcmp(verb, "set") == 0 && count == 2)
		return set(card, args[0], args[1]);
	if (strcmp(verb, "get") == 0 && count == 1)
		return get(card, args[0]);
	if (strcmp(verb, "show") == 0 && count == 1)
		return show(card->state, args[0]);
	if (strcmp(verb, "traffic") == 0 && count == 2)
		return traffic(card, args[0], args[1]);
	if (strcmp(verb, "reset") == 0 && count == 0)
		return reset(card);
	if (strcmp(verb, "drop") == 0 && count == 0) {
		card->state->drops++;
		return true;
	}
	if (strcmp(verb, "release") == 0 && count == 0) {
		card->state->hang = 0;
		card->state->hang_next = 0;
		card->state->hang_on = 0;
		card->state->releases++;
		return true;
	}
	return complain(usage, "");
}

int main(int argc, char **argv)
{
	struct sim_card card;
	if (argc < 3)
		return !complain(usage, "");
	if (!sim_open(&card, argv[1], strcmp(argv[2], "create") == 0 ? argv[3] : NULL))
		return !complain("cannot open the simulated card in ", argv[1]);
	bool done = run(&card, argv[2], argc - 3, argv + 3);
	sim_close(&card);
	return !done;
}

/* Mapping a card's state, and telling which processes still use it. */
#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define STAT_NAME(name) #name,
const char *const sim_stat_names[SIM_STAT_COUNT] = {SIM_STATS(STAT_NAME)};

int64_t sim_now_ns(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

static void initialise(struct sim_state *state, const char *label)
{
	pthread_mutexattr_t shared;
	pthread_mutexattr_init(&shared);
	pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&shared, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&state->lock, &shared);
	pthread_mutexattr_destroy(&shared);

	memset(state->label, ' ', SIM_LABEL_SIZE);
	memcpy(state->label, label, strnlen(label, SIM_LABEL_SIZE));
	state->instances = 1;
	state->jobs = 1;
	state->created_ns = sim_now_ns();
	state->version = SIM_STATE_VERSION;
}

bool sim_open(struct sim_card *card, const char *dir, const char *label)
{
	char path[PATH_MAX];
	*card = (struct sim_card){.fd = -1};
	if (strlen(dir) >= sizeof card->dir)
		goto fail;
	strcpy(card->dir, dir);
	snprintf(path, sizeof path, "%s/state", card->dir);
	card->fd = open(path, O_RDWR | O_CLOEXEC | (label ? O_CREAT | O_EXCL : 0), 0666);
	if (card->fd < 0 || (label && ftruncate(card->fd, sizeof *card->state) != 0))
		goto fail;
	struct sim_state *state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, card->fd, 0);
	if (state == MAP_FAILED)
		goto fail;
	card->state = state;
	if (label)
		initialise(state, label);
	if (state->version == SIM_STATE_VERSION)
		return true;
fail:
	sim_close(card);
	return false;
}

void sim_close(struct sim_card *card)
{
	for (int f = 0; f < SIM_FORMAT_COUNT; f++)
		for (int i = 0; i < SIM_MAX_INSTANCES; i++)
			if (card->files[f][i].words)
				munmap(card->files[f][i].words, card->files[f][i].size);
	if (card->state)
		munmap(card->state, sizeof *card->state);
	if (card->fd >= 0)
		close(card->fd);
	*card = (struct sim_card){.fd = -1};
}

void sim_lock(struct sim_state *state)
{
	/* Tests kill workers at any moment; at worst one job goes uncounted. */
	if (pthread_mutex_lock(&state->lock) == EOWNERDEAD)
		pthread_mutex_consistent(&state->lock);
}

void sim_unlock(struct sim_state *state)
{
	pthread_mutex_unlock(&state->lock);
}

static struct flock client_lock(int client)
{
	return (struct flock){.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = client, .l_len = 1};
}

struct sim_client *sim_join(struct sim_card *card)
{
	for (int i = 0; i < SIM_MAX_CLIENTS; i++) {
		struct flock lock = client_lock(i);
		if (fcntl(card->fd, F_OFD_SETLK, &lock) != 0)
			continue;
		struct sim_client *client = &card->state->clients[i];
		client->sessions = 0;
		client->objects = 0;
		client->drops = card->state->drops;
		return client;
	}
	return NULL;
}

struct sim_usage sim_usage(struct sim_card *card, const struct sim_client *self)
{
	struct sim_usage usage = {0};
	for (int i = 0; i < SIM_MAX_CLIENTS; i++) {
		const struct sim_client *client = &card->state->clients[i];
		struct flock lock = client_lock(i);
		if (client->sessions == 0 || client->drops != card->state->drops)
			continue;
		if (client != self && (fcntl(card->fd, F_OFD_GETLK, &lock) != 0 || lock.l_type == F_UNLCK))
			continue;
		usage.sessions += client->sessions;
		usage.objects += client->objects;
	}
	return usage;
}

/* Keeping the counter files right for a reader that comes at any moment.
 *
 * Replacing a file for every operation would cost more than most operations.
 * So a file stays mapped, and a number that changes within one aligned word is
 * stored in one step. Any other change replaces the file. */
#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define WORD sizeof(uint64_t)

static void file_path(char path[PATH_MAX], const struct sim_card *card, int format, int instance)
{
	snprintf(path, PATH_MAX, "%s/%s.%d", card->dir, sim_formats[format].name, instance);
}

static void map_again(struct sim_card *card, int format, int instance)
{
	struct sim_mapped_file *file = &card->files[format][instance];
	char path[PATH_MAX];
	struct stat info;
	if (file->words)
		munmap(file->words, file->size);
	*file = (struct sim_mapped_file){.generation = card->state->generation};
	file_path(path, card, format, instance);
	int fd = open(path, O_RDWR | O_CLOEXEC);
	if (fd < 0)
		return;
	if (fstat(fd, &info) == 0) {
		_Atomic uint64_t *words = mmap(NULL, (size_t)info.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
		if (words != MAP_FAILED) {
			file->words = words;
			file->size = (size_t)info.st_size;
		}
	}
	close(fd);
}

/* A mapping reads as zeros past the end of its file. */
static uint64_t word_at(const struct sim_text *text, size_t i)
{
	uint64_t word = 0;
	size_t left = text->size - i * WORD;
	memcpy(&word, text->bytes + i * WORD, left < WORD ? left : WORD);
	return word;
}

static bool store_in_place(struct sim_mapped_file *file, const struct sim_text *text)
{
	size_t words = (text->size + WORD - 1) / WORD;
	if (!file->words || file->size != text->size)
		return false;
	for (size_t i = 1; i < words; i++)
		if (file->words[i] != word_at(text, i) && file->words[i - 1] != word_at(text, i - 1))
			return false;
	for (size_t i = 0; i < words; i++)
		if (file->words[i] != word_at(text, i))
			file->words[i] = word_at(text, i);
	return true;
}

static bool replace(struct sim_card *card, int format, int instance, const struct sim_text *text)
{
	char draft[PATH_MAX], path[PATH_MAX];
	snprintf(draft, sizeof draft, "%s/draft", card->dir);
	file_path(path, card, format, instance);
	card->state->generation++;
	int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
	if (fd < 0)
		return false;
	bool written = write(fd, text->bytes, text->size) == (ssize_t)text->size;
	close(fd);
	return written && rename(draft, path) == 0;
}

static bool publish_file(struct sim_card *card, int format, int instance)
{
	const struct sim_state *state = card->state;
	struct sim_mapped_file *file = &card->files[format][instance];
	int end = sim_formats[format].file_per_instance ? instance + 1 : (int)state->instances;
	struct sim_text text;
	text.size = 0;
	for (int i = instance; i < end; i++)
		sim_formats[format].print(&text, state, i);
	if (file->generation != state->generation)
		map_again(card, format, instance);
	return store_in_place(file, &text) || replace(card, format, instance, &text);
}

static int file_count(const struct sim_state *state, int format)
{
	if (state->hide_counters || !(state->formats & 1u << format))
		return 0;
	return sim_formats[format].file_per_instance ? (int)state->instances : 1;
}

static bool publish_files(struct sim_card *card)
{
	for (int format = 0; format < SIM_FORMAT_COUNT; format++)
		for (int i = 0; i < file_count(card->state, format); i++)
			if (!publish_file(card, format, i))
				return false;
	return true;
}

bool sim_publish(struct sim_card *card)
{
	char path[PATH_MAX];
	card->state->generation++;
	for (int format = 0; format < SIM_FORMAT_COUNT; format++) {
		for (int i = file_count(card->state, format); i < SIM_MAX_INSTANCES; i++) {
			file_path(path, card, format, i);
			if (unlink(path) != 0 && errno != ENOENT)
				return false;
		}
	}
	return publish_files(card);
}

bool sim_count(struct sim_card *card, enum sim_stat stat, uint64_t jobs)
{
	struct sim_state *state = card->state;
	sim_lock(state);
	state->counts[state->turn++ % (uint64_t)state->instances][stat] += jobs;
	bool published = publish_files(card);
	sim_unlock(state);
	return published;
}

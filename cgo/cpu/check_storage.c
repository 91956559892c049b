// The checker's containers. All that a run takes goes back at its end.
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/mman.h>

#include "check.h"

enum { FIRST_CHUNK = 128 << 10, LARGEST_CHUNK = 8 << 20 };

struct xr_chunk {
  struct xr_chunk *next;
  size_t size;
};

struct xr_map_entry {
  uint64_t key, subkey;
  uintptr_t value;
  bool used;
};

static void *or_fail(struct xr_runner *r, void *memory) {
  if (!memory || memory == MAP_FAILED) xr_fail(&r->worker->work, XR_NO_MEMORY, "");
  return memory;
}

// The size is well below that of the first chunk.
void *xr_take_zeros(struct xr_runner *r, size_t size) {
  struct xr_check *c = r->check;
  size = (size + 15) & -16;
  if (c->chunk_left < size) {
    size_t bytes = !c->chunks ? FIRST_CHUNK : c->chunks->size < LARGEST_CHUNK ? 2 * c->chunks->size : LARGEST_CHUNK;
    struct xr_chunk *chunk = or_fail(r, mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    madvise(chunk, bytes, MADV_HUGEPAGE);
    *chunk = (struct xr_chunk){c->chunks, bytes};
    c->chunks = chunk, c->chunk_left = bytes - sizeof *chunk;
  }
  c->chunk_left -= size;
  return (char *)(c->chunks + 1) + c->chunk_left;
}

void *xr_grow(struct xr_runner *r, void *items, size_t *capacity, size_t item_size) {
  size_t wanted = *capacity ? 2 * *capacity : 64;
  items = or_fail(r, reallocarray(items, wanted, item_size));
  *capacity = wanted;
  return items;
}

uint64_t xr_mix(uint64_t a, uint64_t b) {
  uint64_t x = (a ^ a >> 31) * 0x9e3779b97f4a7c15 + b;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  return x ^ x >> 27;
}

static struct xr_map_entry *entry_for(const struct xr_map *map, uint64_t key, uint64_t subkey) {
  for (size_t i = xr_mix(key, subkey);; i++) {
    struct xr_map_entry *entry = &map->entries[i & (map->capacity - 1)];
    if (!entry->used || (entry->key == key && entry->subkey == subkey)) return entry;
  }
}

uintptr_t xr_map_get(const struct xr_map *map, uint64_t key, uint64_t subkey) {
  return map->count ? entry_for(map, key, subkey)->value : 0;
}

void xr_map_set(struct xr_runner *r, struct xr_map *map, uint64_t key, uint64_t subkey, uintptr_t value) {
  if (2 * map->count >= map->capacity) {
    struct xr_map larger = {NULL, map->count, map->capacity ? 2 * map->capacity : 64};
    larger.entries = or_fail(r, calloc(larger.capacity, sizeof *larger.entries));
    for (size_t i = 0; i < map->capacity; i++) {
      struct xr_map_entry *old = &map->entries[i];
      if (old->used) *entry_for(&larger, old->key, old->subkey) = *old;
    }
    free(map->entries);
    *map = larger;
  }
  struct xr_map_entry *entry = entry_for(map, key, subkey);
  map->count += !entry->used;
  *entry = (struct xr_map_entry){key, subkey, value, true};
}

void xr_free_storage(struct xr_check *c) {
  for (struct xr_chunk *chunk; (chunk = c->chunks); munmap(chunk, chunk->size)) c->chunks = chunk->next;
  for (struct xr_runner *r; (r = c->runners); free(r->ranges), free(r)) c->runners = r->next;
  void *rest[] = {c->site_at,  c->sites.at,          c->rewrites.at,        c->spans.at,
                  c->nodes.at, c->published.entries, c->directories.entries};
  for (size_t i = 0; i < sizeof rest / sizeof *rest; i++) free(rest[i]);
}

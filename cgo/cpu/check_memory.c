// Shadow memory: who last touched each byte, whether it has been written, and what it held before the run.
#include <string.h>

#include "check.h"

enum { PAGE = 256, PAGES_A_DIRECTORY = 2048, PIECE = 64, LARGEST_CELL_SHIFT = 4 };

// Of the reads, and of the writes, that nothing orders among themselves, a cell keeps the oldest and the newest.
enum { READS = 0, WRITES = 2, LISTS = 4 };

// Cells are as large as the page's accesses allow, and a list takes room only while it is used.
struct xr_page {
  struct xr_record *lists[LISTS];
  uint64_t written[PAGE / PIECE], filled[PAGE / PIECE];  // a bit for each byte; the second were given garbage
  unsigned char *address, *original;
  struct xr_page *next;
  uint32_t block_began;  // of shared memory
  uint16_t used[LISTS];  // how many records each list has
  uint8_t cell_shift;
};

// A store that races with an earlier one unless it leaves the value as it is, which shows only after its hook.
struct xr_rewrite {
  unsigned char *address, size, before[1 << LARGEST_CELL_SHIFT];
  struct xr_record store, earlier;
  const struct xr_range *range;
};

// The access that is being tracked.
struct access {
  struct xr_runner *runner;
  const struct xr_range *range;
  void *const *frame;
  struct xr_record record;
  bool shared;
};

static struct xr_page *page_at(struct xr_runner *r, uintptr_t address) {
  struct xr_check *c = r->check;
  uintptr_t number = address / PAGE / PAGES_A_DIRECTORY;
  typeof(&c->recent[0]) recent = &c->recent[number * 0x9e3779b97f4a7c15 >> 58];
  if (recent->number != number) {
    struct xr_page **pages = (void *)xr_map_get(&c->directories, number, 0);
    if (!pages) {
      pages = xr_take_zeros(r, PAGES_A_DIRECTORY * sizeof *pages);
      xr_map_set(r, &c->directories, number, 0, (uintptr_t)pages);
    }
    recent->number = number, recent->pages = pages;
  }
  struct xr_page **page = &recent->pages[address / PAGE % PAGES_A_DIRECTORY];
  if (!*page) {
    *page = xr_take_zeros(r, sizeof **page);
    (*page)->address = (void *)(address & -PAGE), (*page)->cell_shift = LARGEST_CELL_SHIFT;
    (*page)->next = c->pages, c->pages = *page;
  }
  return *page;
}

static void fit_cells(struct xr_runner *r, struct xr_page *page, unsigned offset, unsigned size) {
  unsigned shift = __builtin_ctz(offset | size);
  if (shift >= page->cell_shift) return;
  for (int list = 0; list < LISTS; list++) {
    if (!page->lists[list]) continue;
    struct xr_record *finer = xr_take_zeros(r, (PAGE >> shift) * sizeof *finer);
    for (int i = 0; i < PAGE >> shift; i++) finer[i] = page->lists[list][i >> (page->cell_shift - shift)];
    page->lists[list] = finer, page->used[list] <<= page->cell_shift - shift;
  }
  page->cell_shift = shift;
}

static struct xr_record record_in(const struct xr_page *page, int list, unsigned cell) {
  return page->lists[list] ? page->lists[list][cell] : (struct xr_record){0};
}

static struct xr_record *take_list(struct xr_runner *r, unsigned cell_shift) {
  void **spare = &r->check->spare_lists[cell_shift], *list = *spare;
  if (!list) return xr_take_zeros(r, (PAGE >> cell_shift) * sizeof(struct xr_record));
  memcpy(spare, list, sizeof *spare);
  return memset(list, 0, sizeof *spare);
}

static inline void put(struct xr_runner *r, struct xr_page *page, int list, unsigned cell, struct xr_record record) {
  if (!page->lists[list]) {
    if (!record.time) return;
    page->lists[list] = take_list(r, page->cell_shift);
  }
  page->used[list] += !!record.time - !!page->lists[list][cell].time;
  page->lists[list][cell] = record;
  if (page->used[list]) return;
  void **spare = &r->check->spare_lists[page->cell_shift];
  *spare = memcpy(page->lists[list], spare, sizeof *spare);
  page->lists[list] = NULL;
}

static struct xr_finding finding_at(const struct access *a, int cause, const void *address, size_t size) {
  return (struct xr_finding){.cause = cause,
                             .act = xr_act_now(a->runner, a->record.how, a->frame),
                             .address = (uintptr_t)address,
                             .size = size,
                             .range = *a->range};
}

static inline bool conflicts(const struct access *a, struct xr_record earlier) {
  struct xr_runner *r = a->runner;
  if (xr_ordered_nearby(r, earlier, a->shared)) return false;
  if (a->record.how & earlier.how & XR_STRONG &&
      (!((a->record.how | earlier.how) & XR_BLOCK_SCOPE) || xr_of_this_block(r, earlier))) {
    return false;
  }
  unsigned either = a->record.how | earlier.how;
  if (either & XR_IN_STEP && either & XR_STRONG) return false;
  if (a->record.how & earlier.how & XR_IN_STEP && earlier.thread / 32 == r->thread / 32) return false;
  return !xr_ordered_from_afar(r, earlier);
}

// A plain read beside atomics may be the first guess of a compare-and-swap loop, which shows only later.
static void note_race(const struct access *a, struct xr_page *page, unsigned cell, struct xr_record earlier) {
  struct xr_check *c = a->runner->check;
  bool writes = a->record.how & XR_WRITE;
  struct xr_record read = writes ? earlier : a->record, write = writes ? a->record : earlier;
  struct xr_site *site = !read.how && write.how & XR_UPDATE ? &c->sites.at[read.site] : NULL;
  if (site && site->suspect) return;
  struct xr_finding race = finding_at(a, XR_RACE, page->address + (cell << page->cell_shift), 1 << page->cell_shift);
  race.other = xr_act_of(c, earlier);
  if (!site) xr_report(a->runner, race);
  *(site->suspect = xr_take_zeros(a->runner, sizeof race)) = race;
}

static inline void remember(const struct access *a, struct xr_page *page, int lists, unsigned cell) {
  struct xr_record oldest = record_in(page, lists, cell);
  // A plain access conflicts with more than a strong one does, so that does not stand for it.
  bool stands_for = xr_ordered_nearby(a->runner, oldest, a->shared) &&
                    (!(a->record.how & ~oldest.how & XR_STRONG) || oldest.time < a->runner->began);
  put(a->runner, page, lists + !stands_for, cell, a->record);
}

static inline void judge_read(const struct access *a, struct xr_page *page, unsigned cell) {
  if (page->lists[WRITES]) {
    struct xr_record oldest = page->lists[WRITES][cell], newest = record_in(page, WRITES + 1, cell);
    bool with_oldest = conflicts(a, oldest), with_newest = conflicts(a, newest);
    // Two plain stores have stored one value, and it is enough to follow either.
    bool alike = newest.time && !((oldest.how | newest.how) & XR_STRONG);
    if (alike ? with_oldest && with_newest : with_oldest || with_newest) {
      note_race(a, page, cell, with_newest ? newest : oldest);
    }
  }
  for (int list = READS; a->record.how & XR_COMPARE && list < READS + 2; list++) {
    struct xr_record read = record_in(page, list, cell);
    if (!read.how && read.thread == a->record.thread && read.time >= a->runner->barrier_time) {
      a->runner->check->sites.at[read.site].peeks = true;
    }
  }
  remember(a, page, READS, cell);
}

// Whoever has drawn a counter's last ticket may reset it: the atomics before its own are over.
static bool resets_counter(const struct access *a, const struct xr_page *page, unsigned cell) {
  for (int list = WRITES; !(a->record.how & XR_STRONG) && list < WRITES + 2; list++) {
    struct xr_record own = record_in(page, list, cell);
    if (own.how & XR_UPDATE && own.time >= a->runner->began && xr_ordered_nearby(a->runner, own, a->shared))
      return true;
  }
  return false;
}

static inline bool forbids_write(const struct access *a, const struct xr_page *page, unsigned cell,
                                 struct xr_record earlier) {
  return conflicts(a, earlier) && !(earlier.how & XR_UPDATE && resets_counter(a, page, cell));
}

static inline void judge_write(const struct access *a, struct xr_page *page, unsigned cell) {
  struct xr_runner *r = a->runner;
  bool rewrites = false;
  for (int list = WRITES; list < WRITES + 2 && page->lists[list]; list++) {
    struct xr_record earlier = page->lists[list][cell];
    if (rewrites || !forbids_write(a, page, cell, earlier)) continue;
    if ((a->record.how | earlier.how) & XR_STRONG) note_race(a, page, cell, earlier);
    struct xr_rewrite *rewrite = &XR_APPEND(r, r->check->rewrites);
    *rewrite = (struct xr_rewrite){
        page->address + (cell << page->cell_shift), 1 << page->cell_shift, {0}, a->record, earlier, a->range};
    memcpy(rewrite->before, rewrite->address, rewrite->size);
    r->check->rewrites_may_wait = rewrites = true;
  }
  for (int list = READS; !rewrites && list < READS + 2 && page->lists[list]; list++) {
    if (forbids_write(a, page, cell, page->lists[list][cell])) note_race(a, page, cell, page->lists[list][cell]);
  }
  if (rewrites) {
    put(r, page, WRITES + 1, cell, a->record);
  } else if (a->record.how & XR_STRONG) {
    remember(a, page, WRITES, cell);
  } else {
    for (int list = 0; list < LISTS; list++)
      put(r, page, list, cell, list == WRITES ? a->record : (struct xr_record){0});
  }
}

// The copy of a struct calls the hook of its write, then that of its read, and only then copies.
void xr_settle_rewrites(struct xr_runner *r, bool reading) {
  struct xr_check *c = r->check;
  for (size_t i = 0; i < c->rewrites.count; i++) {
    const struct xr_rewrite *w = &c->rewrites.at[i];
    if (!memcmp(w->address, w->before, w->size)) continue;
    for (; i < c->rewrites.count; i++)
      memcpy(c->rewrites.at[i].address, c->rewrites.at[i].before, c->rewrites.at[i].size);
    xr_report(r, (struct xr_finding){XR_RACE, xr_act_of(c, w->store), xr_act_of(c, w->earlier), (uintptr_t)w->address,
                                     w->size, *w->range, ""});
  }
  if (!reading || !c->rewrites_may_wait) c->rewrites.count = 0;
  c->rewrites_may_wait = false;
}

static void keep_original(const struct access *a, struct xr_page *page) {
  if (page->original || a->shared || !a->runner->check->request.repeatable) return;
  page->original = memcpy(xr_take_zeros(a->runner, PAGE), page->address, PAGE);
}

static inline bool is_poison(const struct xr_page *page, unsigned offset) {
  uint32_t word;
  memcpy(&word, (page->original ? page->original : page->address) + offset, sizeof word);
  return word == XR_POISON;
}

static bool has_word(const struct access *a, const struct xr_page *page, unsigned offset) {
  uintptr_t at = (uintptr_t)page->address + offset - a->range->start;
  return offset < PAGE && at < a->range->size && a->range->size - at >= 4;
}

// Returns the bytes that held poison when the run began. One or two bytes that were written may well match it, so
// a read so small needs the words on both sides too.
static inline uint64_t poisoned(const struct access *a, const struct xr_page *page, unsigned offset, unsigned size) {
  uint64_t bytes = 0;
  for (unsigned word = offset & -4; word < offset + size; word += 4) {
    if (!is_poison(page, word) || !has_word(a, page, word)) continue;
    bool beside_data = (has_word(a, page, word - 4) && !is_poison(page, word - 4)) ||
                       (has_word(a, page, word + 4) && !is_poison(page, word + 4));
    if (size >= 4 || !beside_data) bytes |= 0xfull << word % PIECE;
  }
  return bytes;
}

// Gives the read the run's garbage. check_run.c learns from further runs whether that matters.
static void read_unwritten(const struct access *a, struct xr_page *page, unsigned piece, uint64_t bytes) {
  struct xr_check *c = a->runner->check;
  unsigned char *start = page->address + piece * PIECE;
  if (!c->request.repeatable && a->record.how == XR_STRONG && !a->shared) return;  // it may wait for the first value
  if (++c->unwritten_reads == c->varied || !c->request.repeatable) {
    c->last_varied = finding_at(a, XR_UNWRITTEN, start + __builtin_ctzll(bytes), __builtin_popcountll(bytes));
    if (!c->request.repeatable) xr_report(a->runner, c->last_varied);
  }
  keep_original(a, page);
  page->filled[piece] |= bytes;
  for (; bytes; bytes &= bytes - 1) start[__builtin_ctzll(bytes)] = c->unwritten_reads <= c->varied ? c->garbage : 0;
}

static inline unsigned piece_size(uintptr_t address, size_t size) {
  return size < PIECE - address % PIECE ? size : PIECE - address % PIECE;
}

static inline uint64_t bits_of(unsigned offset, unsigned size) { return ~0ull >> (PIECE - size) << offset % PIECE; }

void xr_track(struct xr_runner *r, const struct xr_range *range, uintptr_t address, size_t size, unsigned how,
              void *const *frame) {
  struct xr_check *c = r->check;
  struct access a = {r, range, frame, {c->now, xr_site_of(r, frame), r->thread, how}, range->flags & XR_SHARED};
  if (!c->trial && (how & (XR_STRONG | XR_WRITE)) == XR_STRONG) xr_order_strong(r, address, how, a.shared);
  c->changes += !(how & XR_STRONG) || how & XR_WRITE;
  for (uintptr_t at = address, part; size; at += part, size -= part) {
    struct xr_page *page = page_at(r, at);
    unsigned offset = at % PAGE, piece = offset / PIECE;
    uint64_t bytes = bits_of(offset, part = piece_size(at, size));
    if (a.shared && page->block_began != r->began) {
      page->block_began = r->began;
      memset(page->written, 0, sizeof page->written);
    }
    if (!c->trial) {
      fit_cells(r, page, offset, part);
      for (unsigned cell = offset >> page->cell_shift; cell < (offset + part) >> page->cell_shift; cell++) {
        how &XR_WRITE ? judge_write(&a, page, cell) : judge_read(&a, page, cell);
      }
    }
    if (how & XR_WRITE) {
      keep_original(&a, page);
      page->written[piece] |= bytes;
    } else if ((bytes &= ~page->written[piece]) && (a.shared || (bytes &= poisoned(&a, page, offset, part)))) {
      read_unwritten(&a, page, piece, bytes);
    }
  }
  if (!c->trial && how & XR_STRONG && how & XR_WRITE) xr_order_strong(r, address, how, a.shared);
}

void xr_forget(struct xr_runner *r, uintptr_t address, size_t size) {
  for (uintptr_t part; size; address += part, size -= part) {
    struct xr_page *page = page_at(r, address);
    unsigned offset = address % PAGE;
    fit_cells(r, page, offset, part = piece_size(address, size));
    page->written[offset / PIECE] &= ~bits_of(offset, part);
    for (unsigned cell = offset >> page->cell_shift; cell < (offset + part) >> page->cell_shift; cell++) {
      for (int list = 0; list < LISTS; list++) put(r, page, list, cell, (struct xr_record){0});
    }
  }
}

uint64_t xr_digest_writes(const struct xr_check *c) {
  uint64_t digest = 0;
  for (const struct xr_page *page = c->pages; page; page = page->next) {
    for (unsigned i = 0; page->original && i < PAGE; i++) {
      if (page->written[i / PIECE] >> i % PIECE & 1) digest += xr_mix((uintptr_t)page->address + i, page->address[i]);
    }
  }
  return digest;
}

// Puts the poison back that garbage replaced. Other bytes of a page may be another stream's.
void xr_restore(struct xr_check *c, bool writes_too) {
  for (struct xr_page *page = c->pages; page && (writes_too || c->unwritten_reads); page = page->next) {
    for (unsigned piece = 0; page->original && piece < PAGE / PIECE; piece++) {
      uint64_t filled = page->filled[piece], written = page->written[piece];
      for (uint64_t bytes = writes_too ? filled | written : filled & ~written; bytes; bytes &= bytes - 1) {
        unsigned i = piece * PIECE + __builtin_ctzll(bytes);
        page->address[i] = page->original[i];
      }
    }
  }
}

#define _GNU_SOURCE
#include "lookups.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static _Thread_local FILE* lookup_log;

void xpu_log_lookups(FILE* log) { lookup_log = log; }

static void skip_byte_order_mark(FILE* file) {
  char start[3];
  if (pread(fileno(file), start, sizeof start, 0) == sizeof start && !memcmp(start, "\xef\xbb\xbf", sizeof start)) {
    fseek(file, sizeof start, SEEK_SET);
  }
}

static FILE* observed_fopen(const char* path, const char* mode) {
  FILE* file = fopen(path, mode);
  if (lookup_log && *mode == 'r' && *path) {
    int cause = errno;
    fprintf(lookup_log, "%c%s%c", file ? '+' : '-', path, 0);
    if (file) skip_byte_order_mark(file);
    errno = cause;
  }
  return file;
}

// A library's dynamic linking tables, as the ELF standard describes them.
typedef struct {
  const struct link_map* map;
  const ElfW(Sym) * symbols;
  const char* names;
  ElfW(Addr) protected_start, protected_end;  // the pages that the loader has made read-only
} Tables;

static ElfW(Addr) page_of(ElfW(Addr) address) { return address & -(ElfW(Addr))getpagesize(); }

static ElfW(Xword) dynamic_value(const struct link_map* map, ElfW(Sxword) tag) {
  const ElfW(Dyn)* entry = map->l_ld;
  while (entry->d_tag != tag && entry->d_tag != DT_NULL) entry++;
  return entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// Some loaders relocate these in place, and others do not.
static const void* dynamic_address(const struct link_map* map, ElfW(Sxword) tag) {
  ElfW(Addr) address = dynamic_value(map, tag);
  return (const void*)(address < map->l_addr ? map->l_addr + address : address);
}

static int find_protected_pages(struct dl_phdr_info* object, size_t size, void* data) {
  Tables* tables = data;
  if (object->dlpi_addr != tables->map->l_addr) return 0;
  for (const ElfW(Phdr)* segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++) {
    if (segment->p_type != PT_GNU_RELRO) continue;
    tables->protected_start = page_of(object->dlpi_addr + segment->p_vaddr);
    tables->protected_end = page_of(object->dlpi_addr + segment->p_vaddr + segment->p_memsz);
  }
  return 1;
}

static void rebind_fopen(const Tables* tables, ElfW(Sxword) list_tag, ElfW(Sxword) size_tag) {
  const ElfW(Rela)* relocations = dynamic_address(tables->map, list_tag);
  for (size_t i = 0; i < dynamic_value(tables->map, size_tag) / sizeof *relocations; i++) {
    size_t symbol = ELF64_R_SYM(relocations[i].r_info);
    const char* name = tables->names + tables->symbols[symbol].st_name;
    if (!symbol || (strcmp(name, "fopen") && strcmp(name, "fopen64"))) continue;
    ElfW(Addr) slot = tables->map->l_addr + relocations[i].r_offset;
    int is_protected = slot >= tables->protected_start && slot < tables->protected_end;
    if (is_protected && mprotect((void*)page_of(slot), getpagesize(), PROT_READ | PROT_WRITE)) continue;
    __atomic_store_n((void**)slot, (void*)observed_fopen, __ATOMIC_RELAXED);
    if (is_protected) mprotect((void*)page_of(slot), getpagesize(), PROT_READ);
  }
}

void xpu_observe_lookups(void* library) {
  Tables tables = {0};
  if (dlinfo(library, RTLD_DI_LINKMAP, &tables.map)) return;
  tables.symbols = dynamic_address(tables.map, DT_SYMTAB);
  tables.names = dynamic_address(tables.map, DT_STRTAB);
  dl_iterate_phdr(find_protected_pages, &tables);
  rebind_fopen(&tables, DT_JMPREL, DT_PLTRELSZ);
  rebind_fopen(&tables, DT_RELA, DT_RELASZ);
}

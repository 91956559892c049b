// Which accesses are ordered before which.
//
// One clock ticks at every synchronization. What barriers order is a time for the grid, the block, the warp
// and each lane. What fences and partial barriers order is a graph: a node covers some lanes' accesses before
// a time, and stands for all that its parents cover too. Vector clocks would cost each of a million threads
// a million words.
#include <string.h>

#include "check.h"

enum { ALL_WARPS = 255 };

// The key under which a location's node is there for every block.
#define ANY_BLOCK UINT64_MAX

// From this time on, the block ran.
struct xr_span {
  uint32_t time;
  uint64_t block;
};

struct xr_node {
  uint32_t parents[2];
  uint32_t lanes, before, made;
  uint32_t earlier_in_block;
  uint32_t sweep;
  uint8_t warp;
};

// When the clock runs out, after billions of barriers, everything counts as ordered.
static uint32_t tick(struct xr_check *c) {
  if (c->now == UINT32_MAX - 1) return c->grid_time = UINT32_MAX, c->now;
  return ++c->now;
}

uint64_t xr_block_at(const struct xr_check *c, uint32_t time) {
  size_t low = 0, high = c->spans.count;
  while (high - low > 1) {
    size_t middle = (low + high) / 2;
    *(c->spans.at[middle].time <= time ? &low : &high) = middle;
  }
  return c->spans.at[low].block;
}

void xr_order_resume(struct xr_runner *r) {
  r->resumed = tick(r->check);
  XR_APPEND(r, r->check->spans) = (struct xr_span){r->resumed, r->block};
}

void xr_order_begin_block(struct xr_runner *r) {
  xr_order_resume(r);
  r->began = r->barrier_time = r->resumed;
  r->barrier_node = 0;
  if (r->has_nodes) {
    memset(r->threads, 0, r->worker->thread_count * sizeof *r->threads);
    memset(r->group_barriers, 0, sizeof r->group_barriers);
  }
  r->has_nodes = false;
}

static uint32_t add_node(struct xr_runner *r, struct xr_node node) {
  struct xr_check *c = r->check;
  if (!c->nodes.count) XR_APPEND(r, c->nodes) = (struct xr_node){0};
  XR_APPEND(r, c->nodes) = node;
  r->has_nodes = true;
  return c->nodes.count - 1;
}

static uint32_t join(struct xr_runner *r, uint32_t a, uint32_t b) {
  uint32_t older = a < b ? a : b, newer = a < b ? b : a;
  if (!older || a == b) return newer;
  const uint32_t *parents = r->check->nodes.at[newer].parents;
  return parents[0] == older || parents[1] == older ? newer : add_node(r, (struct xr_node){.parents = {a, b}});
}

// A block's covering nodes form a list, whose head is published at the null address.
static uint32_t cover(struct xr_runner *r, unsigned warp, uint32_t lanes, uint32_t before, uint32_t a, uint32_t b) {
  struct xr_check *c = r->check;
  uint32_t head = xr_map_get(&c->published, 0, r->block);
  uint32_t node = add_node(r, (struct xr_node){{a, b}, lanes, before, c->now, head, 0, warp});
  xr_map_set(r, &c->published, 0, r->block, node);
  return node;
}

// Parents are older than their children, so one sweep down the list marks all that a root reaches. It goes no
// further than it must, and takes up from there while the root stays the same.
static bool reaches(struct xr_check *c, uint32_t root, uint32_t wanted) {
  struct xr_node *nodes = c->nodes.at;
  if (c->swept_root != root) c->swept_root = c->swept_to = root, nodes[root].sweep = ++c->sweep;
  for (; c->swept_to > wanted; c->swept_to--) {
    const struct xr_node *node = &nodes[c->swept_to];
    if (node->sweep == c->sweep) nodes[node->parents[0]].sweep = nodes[node->parents[1]].sweep = c->sweep;
  }
  return nodes[wanted].sweep == c->sweep;
}

bool xr_ordered_from_afar(struct xr_runner *r, struct xr_record earlier) {
  struct xr_check *c = r->check;
  uint32_t root = r->threads[r->thread].acquired;
  if (!root) return false;
  uint32_t i = xr_map_get(&c->published, 0, xr_block_at(c, earlier.time));
  for (; i && c->nodes.at[i].made > earlier.time; i = c->nodes.at[i].earlier_in_block) {
    const struct xr_node *node = &c->nodes.at[i];
    bool has_thread =
        node->warp == ALL_WARPS || (node->warp == earlier.thread / 32 && node->lanes >> earlier.thread % 32 & 1);
    if (has_thread && earlier.time < node->before && i <= root && reaches(c, root, i)) return true;
  }
  return false;
}

// Gives each thread of a group what any has acquired or released. The lanes apply to every warp.
static void pool_nodes(struct xr_runner *r, unsigned first, unsigned end, uint32_t lanes) {
  uint32_t acquired = 0, released = 0, in_block = 0;
  for (unsigned i = first; i < end; i++) {
    const struct xr_checked_thread *t = &r->threads[i];
    if (!(lanes >> i % 32 & 1)) continue;
    const struct xr_checked_thread *last = i > first && lanes >> (i - 1) % 32 & 1 ? t - 1 : NULL;
    if (!last || last->acquired != t->acquired) acquired = join(r, acquired, t->acquired);
    if (!last || last->released != t->released) released = join(r, released, t->released);
    if (!last || last->released_in_block != t->released_in_block) in_block = join(r, in_block, t->released_in_block);
  }
  for (unsigned i = first; i < end; i++) {
    struct xr_checked_thread *t = &r->threads[i];
    if (lanes >> i % 32 & 1) t->acquired = acquired, t->released = released, t->released_in_block = in_block;
  }
}

void xr_order_grid(struct xr_check *c) {
  uint32_t time = tick(c);
  if (c->grid_time < time) c->grid_time = time;
}

void xr_order_block(struct xr_runner *r) {
  r->barrier_time = tick(r->check), r->barrier_node = 0;
  r->check->changes++;
  if (r->has_nodes) pool_nodes(r, 0, r->worker->thread_count, ~0u);
}

void xr_order_lanes(struct xr_runner *r, unsigned warp, uint32_t lanes) {
  uint32_t time = tick(r->check), (*times)[32] = &r->lane_time[32 * warp];
  r->check->changes++;
  if (r->has_nodes) pool_nodes(r, 32 * warp, 32 * warp + 32, lanes);
  if (lanes == r->worker->warps[warp].live) {
    r->warp_time[warp] = time;
    return;
  }
  uint32_t known[32] = {0};
  XR_EACH_LANE(member, lanes) {
    for (unsigned i = 0; i < 32; i++) known[i] = known[i] > times[member][i] ? known[i] : times[member][i];
  }
  XR_EACH_LANE(member, lanes) known[member] = time;
  XR_EACH_LANE(member, lanes) memcpy(times[member], known, sizeof known);
}

// Whole warps come to a named barrier or a wide tile's, so their lanes mostly share a node.
void xr_order_arrive(struct xr_runner *r, unsigned barrier, bool waits) {
  struct xr_check *c = r->check;
  struct xr_checked_thread *t = &r->threads[r->thread];
  uint32_t time = tick(c), bit = 1u << r->thread % 32, *arrivals = &r->group_barriers[barrier];
  struct xr_node *last = *arrivals && *arrivals + 1 == c->nodes.count ? &c->nodes.at[*arrivals] : NULL;
  if (waits && last && last->warp == r->thread / 32 && last->parents[0] == t->acquired) {
    last->lanes |= bit, last->before = last->made = time;
  } else {
    *arrivals = cover(r, r->thread / 32, bit, time, t->acquired, *arrivals);
  }
  t->group_barrier = waits ? barrier + 1 : 0;
}

void xr_order_open(struct xr_runner *r, unsigned barrier) {
  for (unsigned i = 0; i < r->worker->thread_count; i++) {
    struct xr_checked_thread *t = &r->threads[i];
    if (t->group_barrier == barrier + 1) t->group_barrier = 0, t->acquired = r->group_barriers[barrier];
  }
  r->group_barriers[barrier] = 0;
}

// Returns a node for all that is ordered before the running thread's next access.
static uint32_t all_known(struct xr_runner *r) {
  unsigned warp = r->thread / 32;
  uint32_t node = r->threads[r->thread].acquired, floor = r->barrier_time;
  const uint32_t *times = r->lane_time[r->thread];
  if (floor > r->began && !r->barrier_node) r->barrier_node = cover(r, ALL_WARPS, ~0u, floor, 0, 0);
  if (r->warp_time[warp] > floor) node = cover(r, warp, ~0u, floor = r->warp_time[warp], node, 0);
  for (unsigned i = 0, lanes = 0; i < 32; i++) {
    lanes |= 1u << i;
    if (i < 31 && times[i + 1] == times[i]) continue;
    if (times[i] > floor) node = cover(r, warp, lanes, times[i], node, 0);
    lanes = 0;
  }
  return cover(r, warp, 1u << r->thread % 32, tick(r->check), node, r->barrier_node);
}

void xr_order_fence(struct xr_runner *r, bool whole_grid) {
  struct xr_checked_thread *t = &r->threads[r->thread];
  // A loop that only waits makes no nodes.
  if (!t->fence_node || t->fence_changes != r->check->changes || t->fence_acquired != t->acquired) {
    t->fence_node = all_known(r), t->fence_changes = r->check->changes, t->fence_acquired = t->acquired;
  }
  t->released_in_block = t->fence_node;
  if (whole_grid) t->released = t->fence_node;
}

static void publish(struct xr_runner *r, uintptr_t address, uint64_t audience, uint32_t node, bool update) {
  uint32_t old = xr_map_get(&r->check->published, address, audience);
  if (update) node = join(r, old, node);
  if (node != old) xr_map_set(r, &r->check->published, address, audience, node);
}

// A strong write hands on what its thread's last fence released, and any strong read takes that up. The
// reader needs no fence of its own, since NVIDIA's own samples have none there.
void xr_order_strong(struct xr_runner *r, uintptr_t address, unsigned how, bool shared) {
  struct xr_checked_thread *t = &r->threads[r->thread];
  if (how & XR_WRITE) {
    if (!shared) publish(r, address, ANY_BLOCK, t->released, how & XR_UPDATE);
    if (shared || t->released_in_block != t->released) {
      publish(r, address, r->block, t->released_in_block, how & XR_UPDATE);
    }
    return;
  }
  uint32_t wide = shared ? 0 : xr_map_get(&r->check->published, address, ANY_BLOCK);
  uint32_t narrow = xr_map_get(&r->check->published, address, r->block), newest = wide > narrow ? wide : narrow;
  if (!newest || newest == t->last_acquired) return;
  t->acquired = join(r, join(r, t->acquired, wide), narrow), t->last_acquired = newest;
  r->has_nodes = true;
}

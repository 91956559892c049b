// CUB's warp and block primitives. Every header of CUB leads here.
#pragma once

#define CUB_VERSION 200800

#include "../xpuruntime/cub_operators.h"
#include "../xpuruntime/cub_team.h"
#include "../xpuruntime/cub_sums.h"
#include "../xpuruntime/cub_moves.h"
#include "../xpuruntime/cub_sorts.h"

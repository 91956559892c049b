package arena

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
)

func random(seed uint64, n, lifetime, streams int) []Temporary {
	rng := rand.New(rand.NewPCG(seed, 0))
	temporaries := make([]Temporary, n)
	for i := range temporaries {
		first := rng.IntN(n)
		temporaries[i] = Temporary{rng.Int64N(1 << rng.IntN(22)), first, first + rng.IntN(lifetime), rng.IntN(streams)}
	}
	return temporaries
}

// lowerBound adds up the padded sizes alive as each life begins.
func lowerBound(temporaries []Temporary) (peak int64) {
	for _, first := range temporaries {
		var bytes int64
		for _, t := range temporaries {
			if t.First <= first.First && first.First <= t.Last {
				bytes += (t.Size + Alignment - 1) &^ (Alignment - 1)
			}
		}
		peak = max(peak, bytes)
	}
	return peak
}

func TestRandomPlansAreSoundAndTight(t *testing.T) {
	const seeds = 1000
	var total, worst float64
	for seed := range uint64(seeds) {
		temporaries := random(seed, 5+int(seed%120), 1+int(seed%37), 1+int(seed%3))
		given := slices.Clone(temporaries)
		offsets, size := Plan(temporaries)
		if !slices.Equal(given, temporaries) {
			t.Fatalf("seed %d: Plan changed its argument", seed)
		}
		for i, a := range temporaries {
			if offsets[i] < 0 || offsets[i]%Alignment != 0 || offsets[i]+a.Size > size {
				t.Fatalf("seed %d: %+v is at %d of %d", seed, a, offsets[i], size)
			}
			for j, b := range temporaries[:i] {
				together := max(a.First, b.First) <= min(a.Last, b.Last)
				if together && max(offsets[i], offsets[j]) < min(offsets[i]+a.Size, offsets[j]+b.Size) {
					t.Fatalf("seed %d: %+v at %d overlaps %+v at %d", seed, a, offsets[i], b, offsets[j])
				}
			}
		}
		ratio := float64(size+1) / float64(lowerBound(temporaries)+1)
		total, worst = total+ratio, max(worst, ratio)
	}
	t.Logf("size over the lower bound: mean %.3f, worst %.3f", total/seeds, worst)
	if total/seeds > 1.03 || worst > 1.35 {
		t.Error("the plans are too loose")
	}
}

func TestNothingNeedsNoMemory(t *testing.T) {
	for _, temporaries := range [][]Temporary{nil, {{Size: 0}}} {
		if offsets, size := Plan(temporaries); size != 0 || len(offsets) != len(temporaries) {
			t.Errorf("Plan(%v) = %v, %d", temporaries, offsets, size)
		}
	}
}

func TestChainNeedsTwoBuffers(t *testing.T) {
	var chain []Temporary
	for i := range 100 {
		chain = append(chain, Temporary{Size: 4000, First: i, Last: i + 1})
	}
	if _, size := Plan(chain); size != 2*4096 {
		t.Errorf("size = %d", size)
	}
}

func TestStreamsKeepTheirOwnBytes(t *testing.T) {
	offsets, size := Plan([]Temporary{{512, 0, 1, 7}, {512, 0, 1, 8}, {512, 2, 3, 8}, {512, 2, 3, 7}})
	if size != 1024 || offsets[2] != offsets[1] || offsets[3] != offsets[0] {
		t.Errorf("offsets = %v, size = %d", offsets, size)
	}
}

func TestStreamsShareToSaveMemory(t *testing.T) {
	if _, size := Plan([]Temporary{{512, 0, 1, 0}, {512, 0, 1, 1}, {1024, 2, 3, 2}}); size != 1024 {
		t.Errorf("size = %d", size)
	}
}

func BenchmarkPlan(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		for name, lifetime := range map[string]int{"short lives": 20, "long lives": n} {
			temporaries := random(1, n, lifetime, 2)
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					Plan(temporaries)
				}
			})
		}
	}
}

package staging

import (
	"bytes"
	"testing"
)

// cachedUploads simulates uploads on a host with these rates, and counts those that use the cache.
func cachedUploads(c *cacheChoice, uploads int, cachedRate, uncachedRate float64) (count int) {
	for range uploads {
		if c.next() {
			count++
			c.record(true, cachedRate)
		} else {
			c.record(false, uncachedRate)
		}
	}
	return count
}

func TestTheCacheIsUsedWhileItHelps(t *testing.T) {
	var c cacheChoice
	for _, host := range []struct {
		cached, uncached float64
		want             int
	}{{45, 38, retryEvery - 1}, {24, 34, 1}, {45, 38, retryEvery - 1}, {24, 38, 1}} {
		cachedUploads(&c, retryEvery, host.cached, host.uncached)
		if got := cachedUploads(&c, retryEvery, host.cached, host.uncached); got != host.want {
			t.Errorf("%+v: %d uploads used the cache", host, got)
		}
	}
}

func TestOneSlowUploadDoesNotDecide(t *testing.T) {
	var c cacheChoice
	cachedUploads(&c, 1, 24, 5)
	cachedUploads(&c, firstTrials-1, 24, 34)
	if c.best() {
		t.Error("a slow first upload decided for the cache")
	}
	cachedUploads(&c, 1, 24, 17)
	if c.best() {
		t.Error("a slow later upload decided for the cache")
	}
}

func TestOnlyLoneLargeUploadsAreTimed(t *testing.T) {
	e := newEngine(t, newRemote(t))
	size := e.settings.Load().cachedRing
	large, small := allocate(t, e.device, onDevice, size), allocate(t, e.device, onDevice, size-1)
	upload := func(seed int) {
		t.Helper()
		must(t, e.Upload(t.Context(), large, onDevice, onHost(noise(seed, size))))
		if !bytes.Equal(contents(large), noise(seed, size)) {
			t.Fatal("the upload is wrong")
		}
	}
	timed := func() [2]bool { return [2]bool{e.cache.uncached > 0, e.cache.cached > 0} }

	must(t, roundTrip(t.Context(), e, small, 0))
	e.sharing.Add(1)
	upload(1)
	upload(2)
	e.sharing.Add(-1)
	if timed() != [2]bool{} {
		t.Fatal("a small upload was timed, or one beside another transfer")
	}
	for seed, want := range [][2]bool{{true, false}, {true, true}} {
		if upload(3 + seed); timed() != want {
			t.Fatalf("after %d lone uploads, the ways timed are %v", seed+1, timed())
		}
	}
}

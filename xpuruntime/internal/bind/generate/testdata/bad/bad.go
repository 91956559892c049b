package bad

//bind:shared
type padded struct{ flag bool }

func rescue(*int64) {}

func truth(bool, error) int64 { return 0 }

func Fickle(id int64) (status int64) {
	defer rescue(&status)
	if id == 0 {
		return truth(false, nil)
	}
	return id
}

func Unguarded() int64 { return 0 }

//bind:entry
func Named(name string) (status int64) {
	defer rescue(&status)
	return 0
}

//bind:wait
func Endless(id int64) (status int64) {
	defer rescue(&status)
	return 0
}

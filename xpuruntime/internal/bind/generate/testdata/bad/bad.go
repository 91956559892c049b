package bad

//bind:shared
type padded struct{ flag bool }

func truth(bool, error) int64 { return 0 }

func Fickle(id int64) int64 {
	if id == 0 {
		return truth(false, nil)
	}
	return id
}

func Wordy() string { return "" }

//bind:entry
func Named(name string) int64 {
	return 0
}

//bind:wait
func Endless(id int64) int64 {
	return 0
}

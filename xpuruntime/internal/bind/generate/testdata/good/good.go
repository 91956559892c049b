package good

//bind:shared
const maxAxes = 1 << 6

//bind:shared
type boxFacts struct {
	itemType int64
	shape    [maxAxes]int64
}

//bind:wait
func Settle(first, second, slice int64) int64 {
	return 0
}

func reply(any, error) int64         { return 0 }
func decode[T any](string) (value T) { return value }

func DescribeCPUBox(box int64, axes string) int64 {
	return reply(struct{ Shape []int }{decode[[]int](axes)}, nil)
}

func Cold(name string) {}

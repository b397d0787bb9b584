package rdma

// A ring is a first-in first-out queue that grows on demand and then reuses
// its elements, so that steady use allocates nothing.
type ring[T any] struct {
	items []T // a power of two of them
	head  int
	count int
}

func (r *ring[T]) len() int { return r.count }

// at returns the i-th oldest element. A push may move it.
func (r *ring[T]) at(i int) *T { return &r.items[(r.head+i)&(len(r.items)-1)] }

// push adds an element, which still holds what its last user left.
func (r *ring[T]) push() *T {
	if r.count == len(r.items) {
		grown := make([]T, max(4, 2*r.count))
		n := copy(grown, r.items[r.head:])
		copy(grown[n:], r.items[:r.head])
		r.items, r.head = grown, 0
	}
	r.count++
	return r.at(r.count - 1)
}

// pop removes the oldest element, which stays valid until the next push.
func (r *ring[T]) pop() *T {
	oldest := r.at(0)
	r.head = (r.head + 1) & (len(r.items) - 1)
	r.count--
	return oldest
}

// newest returns the last element pushed, or nil if there is none.
func (r *ring[T]) newest() *T {
	if r.count == 0 {
		return nil
	}
	return r.at(r.count - 1)
}

package rdma

type counter uint8

const (
	sentPackets counter = iota
	receivedPackets
	sentBytes
	receivedBytes
	sendFailures
	malformedPackets
	unknownQPPackets
	wrongStatePackets
	strayPackets
	icrcErrors
	injectedLinkFaults
	lostEvents

	writeRequests
	readRequests
	atomicRequests
	receivesCompleted
	coalescedACKs
	duplicateRequests
	sequenceNAKsSent
	rnrNAKsSent
	responderAccessErrors
	responderLengthErrors
	responderInvalidRequests
	responderErrorCQEs
	responderFlushedCQEs

	sendsCompleted
	staleResponses
	sequenceNAKsReceived
	impliedNAKs
	rnrNAKsReceived
	ackTimeouts
	earlyResends
	retries
	resentPackets
	retriesExceeded
	rnrRetriesExceeded
	requesterAccessErrors
	requesterInvalidRequests
	requesterErrorCQEs
	requesterFlushedCQEs

	counterCount
)

var counterNames = [counterCount]struct{ name, help string }{
	sentPackets:        {"sent_pkts", "Packets sent."},
	receivedPackets:    {"rcvd_pkts", "Packets received with a good ICRC."},
	sentBytes:          {"sent_bytes", "UDP payload bytes sent."},
	receivedBytes:      {"rcvd_bytes", "UDP payload bytes received with a good ICRC."},
	sendFailures:       {"send_err", "Packets that the kernel refused to send."},
	malformedPackets:   {"rx_malformed", "Packets dropped for their length, version, P_Key or syndrome."},
	unknownQPPackets:   {"rx_unknown_qp", "Packets dropped for naming no queue pair."},
	wrongStatePackets:  {"rx_wrong_state", "Packets dropped by a queue pair that was not receiving."},
	strayPackets:       {"rx_stray", "Packets dropped for the wrong address or transport."},
	icrcErrors:         {"rx_icrc_encapsulated", "Packets dropped for a bad ICRC."},
	injectedLinkFaults: {"injected_link_faults", "Packets that a link fault dropped, duplicated, corrupted or delayed."},
	lostEvents:         {"lost_async_events", "Async events lost because none was read."},

	writeRequests:            {"rx_write_requests", "RDMA Writes accepted."},
	readRequests:             {"rx_read_requests", "RDMA Reads accepted."},
	atomicRequests:           {"rx_atomic_requests", "Atomics and Atomic Writes executed."},
	receivesCompleted:        {"rdma_recvs", "Receive work requests completed."},
	coalescedACKs:            {"ack_deferred", "ACKs folded into a later response."},
	duplicateRequests:        {"duplicate_request", "Request packets that had been executed before."},
	sequenceNAKsSent:         {"out_of_seq_request", "PSN sequence NAKs sent."},
	rnrNAKsSent:              {"send_rnr_err", "RNR NAKs sent."},
	responderAccessErrors:    {"resp_remote_access_errors", "Requests refused for their key, range, rights or memory."},
	responderLengthErrors:    {"resp_local_length_error", "Sends refused for being longer than the receive."},
	responderInvalidRequests: {"resp_invalid_request", "Requests refused for any other reason."},
	responderErrorCQEs:       {"resp_cqe_error", "Receive work requests that failed."},
	responderFlushedCQEs:     {"resp_cqe_flush_error", "Receive work requests flushed."},

	sendsCompleted:           {"rdma_sends", "Send work requests completed."},
	staleResponses:           {"stale_response", "Responses ignored for a PSN that was not outstanding."},
	sequenceNAKsReceived:     {"rcvd_seq_err", "PSN sequence NAKs received."},
	impliedNAKs:              {"implied_nak_seq_err", "Losses shown by a response that passed a missing one."},
	rnrNAKsReceived:          {"rcvd_rnr_err", "RNR NAKs received."},
	ackTimeouts:              {"local_ack_timeout_err", "ACK timeouts."},
	earlyResends:             {"roce_adp_retrans", "Resends begun before the ACK timeout."},
	retries:                  {"completer_retry_err", "Resends begun on a NAK or an ACK timeout."},
	resentPackets:            {"resent_pkts", "Request packets sent again."},
	retriesExceeded:          {"retry_exceeded_err", "Work requests that ran out of retries."},
	rnrRetriesExceeded:       {"retry_rnr_exceeded_err", "Work requests that ran out of RNR retries."},
	requesterAccessErrors:    {"req_remote_access_errors", "Remote access error NAKs received."},
	requesterInvalidRequests: {"req_remote_invalid_request", "Invalid request NAKs received."},
	requesterErrorCQEs:       {"req_cqe_error", "Send work requests that failed."},
	requesterFlushedCQEs:     {"req_cqe_flush_error", "Send work requests flushed."},
}

// A Counter counts one kind of thing since its device was opened. Where rxe or
// mlx5 has such a counter, it has the same name.
type Counter struct {
	Name, Help string
	Value      uint64
}

// Counters is a snapshot of a device's counters, always in the same order.
type Counters []Counter

// Get returns the value of the named counter, and panics if there is none.
func (c Counters) Get(name string) uint64 {
	for _, counter := range c {
		if counter.Name == name {
			return counter.Value
		}
	}
	panic("rdma: no counter is named " + name)
}

// Counters returns the device's counters.
func (d *Device) Counters() Counters {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.counters[sendFailures] = d.link.SendFailures()
	snapshot := make(Counters, counterCount)
	for i, c := range counterNames {
		snapshot[i] = Counter{Name: c.name, Help: c.help, Value: d.counters[i]}
	}
	return snapshot
}

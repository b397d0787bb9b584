package rdma

// Status is the outcome of a work request. The values are those of ibv_wc_status.
type Status uint8

// The statuses that this engine gives.
const (
	Success              Status = 0
	LocalLengthError     Status = 1
	LocalProtectionError Status = 4
	Flushed              Status = 5 // the queue pair was in error; the request may have been executed
	BadResponse          Status = 7
	LocalAccessError     Status = 8
	RemoteInvalidRequest Status = 9
	RemoteAccessError    Status = 10
	RemoteOperationError Status = 11
	RetryExceeded        Status = 12
	RNRRetryExceeded     Status = 13
)

var statusNames = []string{
	Success:              "SUCCESS",
	LocalLengthError:     "LOC_LEN_ERR",
	LocalProtectionError: "LOC_PROT_ERR",
	Flushed:              "WR_FLUSH_ERR",
	BadResponse:          "BAD_RESP_ERR",
	LocalAccessError:     "LOC_ACCESS_ERR",
	RemoteInvalidRequest: "REM_INV_REQ_ERR",
	RemoteAccessError:    "REM_ACCESS_ERR",
	RemoteOperationError: "REM_OP_ERR",
	RetryExceeded:        "RETRY_EXC_ERR",
	RNRRetryExceeded:     "RNR_RETRY_EXC_ERR",
}

// String returns the name that libibverbs uses, without its prefix.
func (s Status) String() string { return nameOf(statusNames, s) }

// A Completion reports the end of a work request. After a failure only ID,
// Status, Op, QP and PSN mean anything, and [QP.Query] has the cause.
type Completion struct {
	ID     uint64
	Status Status
	Op     Op
	QP     QPN
	// PSN is the first that a send work request was given.
	PSN PSN
	// Length is the number of bytes sent, fetched or received.
	Length int

	// For receives: what came with the message.
	Solicited   bool
	HasImm      bool
	Imm         uint32
	Invalidated RKey // or 0
}

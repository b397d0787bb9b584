package client

import (
	"fmt"
	"slices"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/server/api"
)

// isOutage reports whether a status blames the path and not the request.
func isOutage(status rdma.Status) bool {
	return status == rdma.RetryExceeded || status == rdma.RNRRetryExceeded
}

// judge decides the fate of the stranded pieces from their completions and the
// server's report, if there is one. cause is empty after a mere outage, when
// all are replayed.
func judge(pieces []piece, report *api.QPFailure, mtu rdma.MTU, policy ErrorPolicy) (v verdict, cause string) {
	refused := report != nil && report.Kind == api.FailureRefused
	reported := func(p piece) bool {
		packets := 1
		if !p.isCommand() {
			packets = (len(p.data) + int(mtu) - 1) / int(mtu)
		}
		into := -1
		if refused && p.state == stranded && p.status != rdma.Success {
			into = rdma.PSN(report.PSN).Sub(p.psn)
		}
		return into >= 0 && into < packets
	}
	var status rdma.Status
	v.culprit = slices.IndexFunc(pieces, func(p piece) bool {
		return p.state == stranded && p.status != rdma.Success && p.status != rdma.Flushed && !isOutage(p.status)
	})
	if v.culprit >= 0 {
		status = pieces[v.culprit].status
	} else if v.culprit = slices.IndexFunc(pieces, reported); v.culprit >= 0 {
		status = nakStatus(rdma.Syndrome(report.Syndrome)) // the NAK itself was lost or late
	}

	flushed := &Error{Status: rdma.Flushed}
	switch {
	case v.culprit >= 0:
		culprit := pieces[v.culprit]
		cause = describe(status)
		if reported(culprit) {
			cause, v.untouched = cause+": "+report.Cause, report.Untouched
		}
		v.refusal = &Error{Status: status, Cause: cause}
		flushed.CausedBy = new(culprit.job.Extent)
		flushed.Cause = fmt.Sprintf("flushed behind %v (%s)", flushed.CausedBy, cause)
	case report != nil && report.Kind == api.FailureInjected:
		cause = "the server's queue pair failed: " + report.Cause
		flushed.Cause = "flushed because " + cause
	default:
		return v, ""
	}
	if policy == Fail {
		v.flushed = flushed
	}
	return v, cause
}

func nakStatus(syndrome rdma.Syndrome) rdma.Status {
	switch syndrome {
	case rdma.NAKInvalidRequest:
		return rdma.RemoteInvalidRequest
	case rdma.NAKRemoteAccess:
		return rdma.RemoteAccessError
	default:
		return rdma.RemoteOperationError
	}
}

func describe(status rdma.Status) string {
	switch status {
	case rdma.RemoteAccessError:
		return "remote access error"
	case rdma.RemoteInvalidRequest:
		return "the server found the request invalid"
	case rdma.RemoteOperationError:
		return "the server could not carry out the request"
	case rdma.LocalProtectionError:
		return "the request's buffer is not usable memory"
	default:
		return "the server's response did not fit the request"
	}
}

// refusalOf returns the failure that a command's reply reports, or nil.
func refusalOf(reply api.Reply) *Error {
	status := rdma.RemoteOperationError
	switch reply.Status {
	case api.ReplyOK:
		return nil
	case api.ReplyInvalid:
		status = rdma.RemoteInvalidRequest
	case api.ReplyRefused:
		status = rdma.RemoteAccessError
	}
	return &Error{Status: status, Cause: describe(status) + ": " + reply.Cause}
}

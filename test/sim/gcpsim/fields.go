package gcpsim

import (
	"slices"
	"strings"
)

// masked applies the request's field mask. Compute Engine's page on partial responses documents the query parameter
// fields, and no header, so a header has no effect.
func (s *Server) masked(r *request, reply object) (object, *Failure) {
	if mask := r.URL.Query().Get("fields"); mask != "" {
		root := fieldTree{}
		if rest, ok := root.parse(mask); !ok || rest != "" || !root.known("") {
			return nil, invalid("fields", mask, "Invalid field selection.")
		}
		root.prune(reply)
	}
	items, _ := reply["items"].([]object)
	for _, item := range append([]object{reply}, items...) {
		if metadata, _ := item["metadata"].(object); metadata["items"] != nil {
			s.traffic.Metadata++
		}
	}
	return reply, nil
}

// asksFor reports whether a request may want a field with one of these words. It saves building what the mask would drop.
func (r *request) asksFor(words ...string) bool {
	query := r.URL.RawQuery
	return !strings.Contains(query, "fields=") || slices.ContainsFunc(words, func(word string) bool { return strings.Contains(query, word) })
}

var hardwareFields = []string{
	"machineType", "canIpForward", "minCpuPlatform", "shieldedInstanceConfig", "advancedMachineFeatures", "guestAccelerators", "serviceAccounts", "networkInterfaces",
}

// fieldTree is a parsed mask. An empty tree keeps everything below it.
type fieldTree map[string]fieldTree

// parse reads selections up to a closing parenthesis, and returns the text from there on. As that page says, commas
// part selections, a/b is the field b of a, a(b,c) selects several fields of a, and * stands for any key.
func (t fieldTree) parse(mask string) (rest string, ok bool) {
	for {
		end := strings.IndexAny(mask+",", ",()")
		below := t
		for field := range strings.SplitSeq(mask[:end], "/") {
			if below[field] == nil {
				below[field] = fieldTree{}
			}
			below = below[field]
		}
		mask = mask[end:]
		if inner, opens := strings.CutPrefix(mask, "("); opens {
			if mask, ok = below.parse(inner); !ok {
				return "", false
			}
			if mask, ok = strings.CutPrefix(mask, ")"); !ok {
				return "", false
			}
		}
		if mask, ok = strings.CutPrefix(mask, ","); !ok {
			return mask, true
		}
	}
}

// knownFields are the fields that are simulated, within a resource, a list, or one location of an aggregated list.
var knownFields = map[string]bool{
	"nextPageToken": true, "unreachables": true, "warning": true, "warning/code": true,
	"name": true, "status": true, "statusMessage": true, "creationTimestamp": true, "lastStopTimestamp": true,
	"selfLink": true, "description": true, "users": true, "metadata": true, "labels": true, "labelFingerprint": true,
	"tags": true, "tags/items": true, "tags/fingerprint": true,
	"scheduling": true, "scheduling/preemptible": true, "scheduling/provisioningModel": true,
	"disks": true, "disks/type": true, "disks/index": true, "disks/deviceName": true, "disks/source": true, "disks/boot": true, "disks/autoDelete": true,
	"disks/interface": true, "metadata/fingerprint": true, "scheduling/automaticRestart": true, "scheduling/onHostMaintenance": true,
	"networkInterfaces/network": true, "networkInterfaces/subnetwork": true, "networkInterfaces/accessConfigs/type": true,
	"serviceAccounts/scopes": true, "advancedMachineFeatures/enableNestedVirtualization": true,
	"type": true, "sizeGb": true, "provisionedIops": true, "provisionedThroughput": true, "diskEncryptionKey/kmsKeyName": true,
}

// known reports whether every selection below a path names a known field.
func (t fieldTree) known(path string) bool {
	if len(t) == 0 {
		for _, list := range []string{"/items/*/disks/", "/items/*/", "/items/", "/"} {
			if field, inList := strings.CutPrefix(path, list); inList {
				return knownFields[field] || slices.Contains(hardwareFields, field)
			}
		}
	}
	for field, below := range t {
		if !below.known(path + "/" + field) {
			return false
		}
	}
	return true
}

func (t fieldTree) prune(o object) {
	if len(t) == 0 {
		return
	}
	for field, value := range o {
		below, kept := t[field]
		if !kept {
			below, kept = t["*"]
		}
		if !kept {
			delete(o, field)
			continue
		}
		switch value := value.(type) {
		case object:
			below.prune(value)
		case []object:
			for _, item := range value {
				below.prune(item)
			}
		}
	}
}

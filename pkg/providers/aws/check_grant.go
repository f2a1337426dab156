package aws

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/pkg/driver"
)

var (
	// deniedPartition matches the partition in the first ARN of a denial, which is the caller's.
	deniedPartition = regexp.MustCompile(`arn:(aws[a-z-]*):`)
	// deniedResource matches the ARN that a denial is about.
	deniedResource = regexp.MustCompile(`on resource: (arn:[\w+=,.@/:*-]*[\w*])`)
)

// allow is what IAM has to allow for one request to pass.
type allow struct {
	action, region string
	// scope is that of the need.
	scope string
	// resources are the last parts of EC2's ARNs, such as instance/*. Without any, the denial names the resource.
	resources []string
	// clusterKey, if set, is a tag key that the resources have, and that limits the grant to one cluster.
	clusterKey string
	// tagKeys are those that the request writes.
	tagKeys []string
}

func (a allow) sameNeed(b allow) bool {
	return a.action == b.action && a.region == b.region && a.scope == b.scope
}

// passedAs reports whether an allowed request has this one's action, and one of its types of resource.
func (a allow) passedAs(allowed allow) bool {
	return a.sameNeed(allowed) && len(allowed.resources) > 0 &&
		slices.ContainsFunc(a.resources, func(arn string) bool { return strings.HasSuffix(arn, ":"+allowed.resources[0]) })
}

// grants collects what the denied requests lack.
type grants struct {
	// missing has whole ARNs for resources.
	missing []allow
	// allowed holds requests that passed. An action that passes for some requests is limited on purpose.
	allowed []allow
}

func (g *grants) noteAllowed(a allow) {
	g.allowed = append(g.allowed, a)
}

// add takes a request that no policy allows.
func (g *grants) add(a allow, denial error) {
	partition, named := deniedPartition.FindStringSubmatch(denial.Error()), deniedResource.FindStringSubmatch(denial.Error())
	var arns []string
	switch {
	// These actions take no resource.
	case strings.HasPrefix(a.action, "ec2:Describe"):
		arns = []string{"*"}
	case len(a.resources) > 0 && partition != nil:
		for _, resource := range a.resources {
			// An image has no account in its ARN, and a shared subnet has another.
			arns = append(arns, "arn:"+partition[1]+":ec2:"+a.region+":*:"+resource)
		}
	case named != nil:
		arns = named[1:]
	default:
		return
	}
	i := slices.IndexFunc(g.missing, func(b allow) bool { return a.sameNeed(b) && a.clusterKey == b.clusterKey })
	if i < 0 {
		a.resources = nil
		i, g.missing = len(g.missing), append(g.missing, a)
	}
	g.missing[i].resources, g.missing[i].tagKeys = union(g.missing[i].resources, arns), union(g.missing[i].tagKeys, a.tagKeys)
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

type statement struct {
	Effect, Action string
	Resource       []string
	Condition      map[string]map[string][]string `json:",omitempty"`
}

func (s *statement) require(operator, key string, values ...string) {
	if s.Condition == nil {
		s.Condition = map[string]map[string][]string{}
	}
	if s.Condition[operator] == nil {
		s.Condition[operator] = map[string][]string{}
	}
	s.Condition[operator][key] = values
}

// policy returns an IAM policy for those of the denied permissions that an Allow would mend, or nothing.
func (g *grants) policy(denied []driver.Permission) string {
	var statements []statement
	for _, a := range g.missing {
		limited := slices.ContainsFunc(g.allowed, a.passedAs)
		// Where other launches pass, this one breaks a condition, and a grant would lift that condition for all.
		if limited && (a.action == runInstances.Permission || a.scope == atLaunch) {
			continue
		}
		if slices.ContainsFunc(denied, func(p driver.Permission) bool { return p.Name == a.action && p.Scope == a.region+a.scope }) {
			statements = append(statements, a.statement(limited))
		}
	}
	if len(statements) == 0 {
		return ""
	}
	// Strings always marshal.
	policy, _ := json.MarshalIndent(struct {
		Version   string
		Statement []statement
	}{"2012-10-17", statements}, "", "  ")
	return string(policy)
}

// statement names the tag keys only for an action that is limited already. Otherwise each new key would need a new grant.
func (a allow) statement(limited bool) statement {
	s := statement{Effect: "Allow", Action: a.action, Resource: a.resources}
	switch {
	case a.scope == atLaunch:
		s.require("StringEquals", "ec2:CreateAction", "RunInstances")
	case a.action == passRole:
		// The service's name ends in .cn in China.
		s.require("StringLike", "iam:PassedToService", "ec2.amazonaws.com*")
	case a.resources[0] == "*":
		s.require("StringEquals", "aws:RequestedRegion", a.region)
	case a.clusterKey != "":
		s.require("Null", "ec2:ResourceTag/"+a.clusterKey, "false")
	}
	if limited && len(a.tagKeys) > 0 {
		s.require("ForAllValues:StringEquals", "aws:TagKeys", a.tagKeys...)
		// A DeleteTags without keys would meet the condition above, and deletes every tag.
		s.require("Null", "aws:TagKeys", "false")
	}
	return s
}

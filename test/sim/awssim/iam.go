package awssim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/mcm-driver/mcm-driver/test/sim"
)

// PolicyKind is a kind of IAM policy, as a denial's message names it (IAM user guide, on access denied messages).
type PolicyKind string

// The kinds. The messages for the last two come only once a policy of that kind is set.
const (
	IdentityPolicy       PolicyKind = "identity-based policy"
	ServiceControlPolicy PolicyKind = "service control policy"
	PermissionsBoundary  PolicyKind = "permissions boundary"
)

// iam holds the policies that apply to the credentials. A kind without any allows everything.
type iam struct {
	policies map[PolicyKind][]statement
	// dryRunFindsResources makes a dry run fail for an ID that does not exist.
	dryRunFindsResources bool
}

type statement struct {
	Effect           string
	Action, Resource texts
	Condition        map[string]map[string]texts
}

// texts is one text or a list of them.
type texts []string

func (t *texts) UnmarshalJSON(raw []byte) error {
	if raw[0] != '[' {
		raw = slices.Concat([]byte("["), raw, []byte("]"))
	}
	return json.Unmarshal(raw, (*[]string)(t))
}

// AttachPolicy adds a policy document. It panics if that is not JSON.
func (s *Server) AttachPolicy(kind PolicyKind, document string) {
	var policy struct{ Statement []statement }
	if err := json.Unmarshal([]byte(document), &policy); err != nil {
		panic(fmt.Sprintf("the policy %q: %v", document, err))
	}
	s.world.Do(func(*sim.State) {
		if s.iam.policies == nil {
			s.iam.policies = map[PolicyKind][]statement{}
		}
		s.iam.policies[kind] = append(s.iam.policies[kind], policy.Statement...)
	})
}

// SetDryRunFindsResources chooses whether a dry run looks for its resources. The SDK promises only a check of rights,
// which is the default.
func (s *Server) SetDryRunFindsResources(finds bool) {
	s.world.Do(func(*sim.State) { s.iam.dryRunFindsResources = finds })
}

// question is one action on one resource, with the condition keys of the request in lower case.
type question struct {
	action, arn string
	context     map[string][]string
}

// evaluate applies the policies as the IAM user guide describes: an explicit deny wins, and each kind must allow.
func (s *Server) evaluate(r request) *apiError {
	ids := r.resourceIDs()
	if s.iam.dryRunFindsResources && r.dryRun() && len(ids) > 0 && r.state.Get(ids[0]) == nil {
		return notFound(ids[0])
	}
	if len(s.iam.policies) == 0 {
		return nil
	}
	kinds := []PolicyKind{ServiceControlPolicy, IdentityPolicy, PermissionsBoundary}
	for _, q := range questionsOf(r, ids) {
		has := func(kind PolicyKind, effect string) bool {
			return slices.ContainsFunc(s.iam.policies[kind], func(st statement) bool { return st.Effect == effect && st.matches(q) })
		}
		for _, kind := range kinds {
			if has(kind, "Deny") {
				return q.denied("with an explicit deny in " + strings.Replace("a "+string(kind), "a i", "an i", 1))
			}
		}
		for _, kind := range kinds {
			if len(s.iam.policies[kind]) > 0 && !has(kind, "Allow") {
				return q.denied(fmt.Sprintf("because no %s allows the %s action", kind, q.action))
			}
		}
	}
	return nil
}

func (q question) denied(cause string) *apiError {
	return &apiError{http.StatusForbidden, "UnauthorizedOperation", fmt.Sprintf(
		"You are not authorized to perform this operation. User: arn:aws:iam::%s:user/driver is not authorized to perform: %s on resource: %s %s. "+
			"Encoded authorization failure message: %s", account, q.action, q.arn, cause, newID("blob"))}
}

// questionsOf follows the EC2 user guide's example policies for the resources and condition keys of each action.
func questionsOf(r request, ids []string) (questions []question) {
	action := "ec2:" + r.Get("Action")
	ask := func(action, resource, tagList string) map[string][]string {
		context := map[string][]string{"aws:requestedregion": {Region}}
		for _, at := range r.members(tagList, "Key") {
			context["aws:tagkeys"] = append(context["aws:tagkeys"], r.Get(at+"Key"))
			context["aws:requesttag/"+strings.ToLower(r.Get(at+"Key"))] = []string{r.Get(at + "Value")}
		}
		if resource != "*" && !strings.HasPrefix(resource, "arn:") {
			resource = "arn:aws:ec2:" + Region + ":" + account + ":" + resource
		}
		questions = append(questions, question{action, resource, context})
		return context
	}
	switch {
	case !strings.HasPrefix(r.Get("Version"), "2016"): // STS has another version.
	case strings.HasPrefix(action, "ec2:Describe"):
		ask(action, "*", "")
	case action == "ec2:RunInstances":
		ask(action, "arn:aws:ec2:"+Region+"::image/"+r.Get("ImageId"), "")
		for _, at := range r.members("NetworkInterface", "SubnetId") {
			ask(action, "subnet/"+r.Get(at+"SubnetId"), "")
			for _, group := range r.list(at + "SecurityGroupId") {
				ask(action, "security-group/"+group, "")
			}
		}
		for _, at := range r.members("TagSpecification", "ResourceType") {
			ask(action, r.Get(at+"ResourceType")+"/*", at+"Tag")
			ask("ec2:CreateTags", r.Get(at+"ResourceType")+"/*", at+"Tag")["ec2:createaction"] = []string{"RunInstances"}
		}
		ask("iam:PassRole", "arn:aws:iam::"+account+":role/nodes", "")["iam:passedtoservice"] = []string{"ec2.amazonaws.com"}
	default:
		for _, group := range r.list("SecurityGroupId") {
			ask(action, "security-group/"+group, "")
		}
		for _, id := range ids {
			prefix, _, _ := strings.Cut(id, "-")
			context := ask(action, map[string]string{"i": "instance/", "vol": "volume/", "eni": "network-interface/"}[prefix]+id, "Tag")
			if resource := r.state.Get(id); resource != nil {
				for key, value := range resource.Tags {
					context["ec2:resourcetag/"+strings.ToLower(key)] = []string{value}
				}
			}
		}
	}
	return questions
}

func (st statement) matches(q question) bool {
	for operator, keys := range st.Condition {
		for key, listed := range keys {
			if !holds(operator, listed, q.context[strings.ToLower(key)]) {
				return false
			}
		}
	}
	return st.Action.like(q.action) && st.Resource.like(q.arn)
}

func holds(operator string, listed texts, actual []string) bool {
	isListed := func(value string) bool { return slices.Contains(listed, value) }
	switch operator {
	case "Null":
		return (len(actual) == 0) == (listed[0] == "true")
	case "StringEquals", "ForAnyValue:StringEquals":
		return slices.ContainsFunc(actual, isListed)
	case "StringLike":
		return slices.ContainsFunc(actual, listed.like)
	case "ForAllValues:StringEquals":
		return len(slices.DeleteFunc(slices.Clone(actual), isListed)) == 0
	}
	panic("the simulator lacks the condition operator " + operator)
}

func (t texts) like(text string) bool {
	return slices.ContainsFunc(t, func(pattern string) bool {
		return regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, ".*") + "$").MatchString(text)
	})
}

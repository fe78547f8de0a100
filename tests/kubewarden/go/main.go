// A WASI policy, built with Kubewarden's Go SDK. It denies a pod with the ConfigMap that its settings name.
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"

	kubewarden "github.com/kubewarden/policy-sdk-go"
	"github.com/kubewarden/policy-sdk-go/pkg/capabilities"
	"github.com/kubewarden/policy-sdk-go/pkg/capabilities/kubernetes"
	"github.com/kubewarden/policy-sdk-go/protocol"
)

type settings struct {
	Name string `json:"name"`
}

func validateSettings(payload []byte) ([]byte, error) {
	var own settings
	if err := json.Unmarshal(payload, &own); err != nil || own.Name == "" {
		return kubewarden.RejectSettings("the name is empty")
	}
	return kubewarden.AcceptSettings()
}

func validate(payload []byte) ([]byte, error) {
	var review protocol.ValidationRequest
	var own settings
	if err := json.Unmarshal(payload, &review); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(review.Settings, &own); err != nil {
		return nil, err
	}
	host := capabilities.NewHost()
	found, err := kubernetes.GetResource(&host, kubernetes.GetResourceRequest{
		APIVersion: "v1", Kind: "ConfigMap", Name: own.Name, Namespace: &review.Request.Namespace,
	})
	if err != nil {
		found = []byte(err.Error())
	}
	return kubewarden.RejectRequest(kubewarden.Message(found), kubewarden.NoCode)
}

func main() {
	answer := map[string]func([]byte) ([]byte, error){"validate": validate, "validate-settings": validateSettings}
	payload, err := io.ReadAll(os.Stdin)
	if err == nil {
		payload, err = answer[os.Args[1]](payload)
	}
	if err == nil {
		_, err = os.Stdout.Write(payload)
	}
	if err != nil {
		log.Fatal(err)
	}
}
